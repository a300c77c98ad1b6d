//! Detects a CSV file's regional format: its decimal separator, and whether the day or the month comes first
//! in its dates. Only cells that can be read in just one way count as evidence.

use super::FileHead;
use crate::format::csv::cell::Lexer;
use crate::format::csv::scan::next_record;
use crate::format::regional::{date, number};
use crate::types::Kind;

/// In a comma-separated file, the search stops after this many rows if all of them are in the standard form.
const USUAL_ROWS: usize = 16;

impl FileHead<'_> {
    /// Looks for numbers and dates that can be read in only one way, and adopts that way if they all agree.
    pub(super) fn find_region(&mut self, mut at: usize) {
        let lexer = Lexer::new(self.csv.with(&self.detected));
        let by_position = (0..self.fields.len()).map(Some).collect();
        let named = self.detected.header.as_ref().unwrap_or(&by_position);
        let (mut points, mut orders) = ([false; 2], [false; 2]);
        let (mut grouped, mut ambiguous) = (false, false);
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
                            *(if readings[1].is_some() { &mut ambiguous } else { &mut grouped }) = true;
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
            // One mistyped comma must not turn all of a file's decimal points into thousands separators.
            [true, false] => !grouped,
            // Spreadsheets separate cells with semicolons in the countries that use a decimal comma.
            [false, false] => ambiguous && self.detected.delimiter.as_deref() == Some(";"),
            _ => false,
        };
        self.detected.day_first = (orders[0] != orders[1]).then_some(orders[0]);
    }
}
