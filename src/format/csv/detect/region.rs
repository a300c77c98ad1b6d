//! How a file spells its numbers and dates.

use super::FileHead;
use crate::format::csv::cell::Lexer;
use crate::format::csv::scan::next_record;
use crate::format::regional::{date, number};
use crate::types::Kind;

/// How many rows of a comma file must be spelt the usual way for the rest not to be looked at.
const USUAL_ROWS: usize = 16;

impl FileHead<'_> {
    /// Looks for numbers and dates that have one reading only, and follows them if they agree.
    pub(super) fn find_region(&mut self, mut at: usize) {
        let lexer = Lexer::new(self.csv.with(&self.detected));
        let by_position = (0..self.fields.len()).map(Some).collect();
        let named = self.detected.header.as_ref().unwrap_or(&by_position);
        let (mut points, mut orders) = ([false; 2], [false; 2]);
        let (mut grouped, mut twofold) = (false, false);
        let mut unusual = lexer.csv.delimiter != ",";
        for row in 0.. {
            if at == self.text.len() || (row >= USUAL_ROWS && !unusual) {
                break;
            }
            let cells;
            (cells, at) = lexer
                .cells(self.text, at)
                .unwrap_or_else(|| (Vec::new(), next_record(&lexer.csv, self.text, at)));
            for (cell, field) in cells.iter().zip(named) {
                let (cell, Some(field)) = (cell.trim(), field) else { continue };
                let (seen, readings) = match &self.fields[*field].ty.kind {
                    kind if kind.is_numeric() => {
                        unusual |= cell.contains(',');
                        let readings = [number(cell, ','), number(cell, '.')];
                        if readings[0].is_some() && cell.contains('.') {
                            *(if readings[1].is_some() { &mut twofold } else { &mut grouped }) = true;
                        }
                        (&mut points, readings)
                    }
                    kind if kind.is_timestamp() || *kind == Kind::Date => {
                        let readings = [date(cell, true), date(cell, false)];
                        unusual |= readings[0].is_some();
                        (&mut orders, readings)
                    }
                    _ => continue,
                };
                if readings[0].is_some() != readings[1].is_some() {
                    seen[usize::from(readings[1].is_some())] = true;
                }
            }
        }
        self.detected.point = (points[0] != points[1]).then_some(if points[0] { ',' } else { '.' });
        self.detected.points_are_unclear = match points {
            // One slip of a comma must not make thousands of a file's fractions.
            [true, false] => !grouped,
            // Spreadsheets save semicolons where fractions follow a comma.
            [false, false] => twofold && self.detected.delimiter.as_deref() == Some(";"),
            _ => false,
        };
        self.detected.day_first = (orders[0] != orders[1]).then_some(orders[0]);
    }
}
