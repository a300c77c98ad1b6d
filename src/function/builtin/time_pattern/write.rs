//! Formats a time with a [`TimePattern`], straight into the bytes of a string column.

use super::{MONTHS, PatternDialect, PatternPiece, TimePattern, WEEKDAYS};
use crate::function::output::AppendText;
use crate::function::temporal::{DAY, day_of_year, week_of, weekday};
use crate::text::{Timestamp, civil_from_days};

impl TimePattern {
    /// Returns the length in seconds of the periods, counted from midnight, within which the pattern writes
    /// the same text. For `HH:mm` that is 60. Returns `None` if the pattern has a fraction or an optional
    /// section.
    pub fn granularity(&self) -> Option<i64> {
        let grain = |piece: &PatternPiece| match piece {
            PatternPiece::Field('S' | 'n', _) | PatternPiece::Optional(_) => None,
            PatternPiece::Field('s', _) => Some(1),
            PatternPiece::Field('m', _) => Some(60),
            PatternPiece::Field('H' | 'h' | 'k' | 'K' | 'a', _) => Some(3600),
            _ => Some(DAY),
        };
        self.pieces.iter().map(grain).min().flatten()
    }

    /// Appends the formatted time to `out`. `offset` is how many seconds the wall clock is ahead of UTC.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, wall: Timestamp, offset: i64) {
        self.write_pieces(out, &self.pieces, wall, offset);
    }

    fn write_pieces(&self, out: &mut Vec<u8>, pieces: &[PatternPiece], wall: Timestamp, offset: i64) {
        let (days, second) = (wall.seconds.div_euclid(DAY), wall.seconds.rem_euclid(DAY));
        let ((year, month, day), hour) = (civil_from_days(days), second / 3600);
        let (lenient, nanos) = (self.dialect == PatternDialect::Lenient, i64::from(wall.nanos));
        // Weeks follow the US convention: a week starts on Sunday, and belongs to the year of its Saturday.
        let week = || week_of(days + 6 - weekday(days));
        for piece in pieces {
            match *piece {
                PatternPiece::Literal(c) => out.put_char(c),
                PatternPiece::Optional(ref section) => self.write_pieces(out, section, wall, offset),
                PatternPiece::Field('M' | 'L', count @ 3..) => {
                    out.put(name(MONTHS[month as usize - 1], count))
                }
                PatternPiece::Field('E', count) | PatternPiece::Field('e', count @ 3..) => {
                    out.put(name(WEEKDAYS[weekday(days) as usize], count))
                }
                PatternPiece::Field('Q' | 'q', 3..) => write!(out, "Q{}", month.div_ceil(3)),
                PatternPiece::Field('G', _) => out.put(if year > 0 { "AD" } else { "BC" }),
                PatternPiece::Field('a', _) => out.put(if hour < 12 { "AM" } else { "PM" }),
                PatternPiece::Field('X', _) if offset == 0 => out.put("Z"),
                PatternPiece::Field(letter @ ('Z' | 'X' | 'x'), count) => {
                    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
                    write!(out, "{sign}{:02}", minutes / 60);
                    if letter == 'Z' || count > 1 {
                        write!(
                            out,
                            "{}{:02}",
                            if letter != 'Z' && count > 2 { ":" } else { "" },
                            minutes % 60
                        );
                    }
                }
                PatternPiece::Field(letter, count) => {
                    let value = match letter {
                        'u' if lenient => weekday(days - 1) + 1,
                        'y' | 'u' => year.into(),
                        'Y' => week().0,
                        'Q' | 'q' => month.div_ceil(3).into(),
                        'M' | 'L' => month.into(),
                        'w' => week().1,
                        'd' => day.into(),
                        'D' => day_of_year(days),
                        'e' => weekday(days) + 1,
                        'H' => hour,
                        'h' => (hour + 11) % 12 + 1,
                        'k' => (hour + 23) % 24 + 1,
                        'K' => hour % 12,
                        'm' => second / 60 % 60,
                        's' => second % 60,
                        'S' if lenient => nanos / 1_000_000,
                        'S' => nanos / 10i64.pow(9u32.saturating_sub(count as u32)),
                        _ => nanos,
                    };
                    write_padded(
                        out,
                        if count == 2 && matches!(letter, 'y' | 'u' | 'Y') {
                            value.rem_euclid(100)
                        } else {
                            value
                        },
                        count,
                    );
                }
            }
        }
    }
}

fn name(full: &str, count: usize) -> &str {
    if count < 4 { &full[..3] } else { full }
}

#[inline]
fn write_padded(out: &mut Vec<u8>, value: i64, width: usize) {
    let pair = |value: i64| [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8];
    match (width, value) {
        (2, 0..100) => out.extend_from_slice(&pair(value)),
        (4, 0..10_000) => out.extend_from_slice([pair(value / 100), pair(value % 100)].as_flattened()),
        _ => write!(out, "{value:0width$}"),
    }
}
