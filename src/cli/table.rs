//! Rows as a table for people, which is printed as it grows.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::write_out;
use crate::config::Zone;
use crate::error::Result;
use crate::function::cast_to_string;
use crate::message::Batch;
use crate::text::printable;
use crate::types::Field;

/// The most rows to hold back, to settle the widths of the columns.
const SAMPLE: usize = 1000;
/// A longer value is printed whole, and pushes the rest of its own row aside.
const WIDEST: usize = 80;
const NARROWEST: usize = 8;

pub(super) struct TablePrinter {
    fields: Vec<Field>,
    zone: Zone,
    /// What stands for NULL.
    pub null: &'static str,
    sampling: bool,
    held: Vec<Vec<String>>,
    /// Empty until the header is printed. They only grow.
    widths: Vec<usize>,
    rows: usize,
}

impl TablePrinter {
    pub fn new(fields: Vec<Field>, zone: Zone) -> Self {
        Self { fields, zone, null: "<NULL>", sampling: true, held: Vec::new(), widths: Vec::new(), rows: 0 }
    }

    fn cells(&self, batch: &Batch) -> Result<Vec<Vec<String>>> {
        let mut rows = vec![Vec::new(); batch.len];
        for (column, field) in batch.columns.iter().zip(&self.fields) {
            for (row, cell) in rows.iter_mut().zip(&cast_to_string(column, &field.ty.kind, self.zone)?) {
                row.push(printable(cell.unwrap_or(self.null)).into_owned());
            }
        }
        Ok(rows)
    }

    pub fn print(&mut self, batch: &Batch) -> Result<()> {
        self.held.append(&mut self.cells(batch)?);
        self.rows += batch.len;
        if self.sampling && self.rows <= SAMPLE { Ok(()) } else { self.release() }
    }

    /// Prints the rows that it holds, and from now on each as it comes.
    pub fn stop_sampling(&mut self) -> Result<()> {
        self.sampling = false;
        self.release()
    }

    pub fn finish(&mut self, complete: bool) -> Result<()> {
        if complete || !self.held.is_empty() {
            self.release()?;
        }
        let count = format!("{}{} row{}\n", self.rule(), self.rows, if self.rows == 1 { "" } else { "s" });
        if complete { write_out(count.as_bytes()) } else { Ok(()) }
    }

    /// The lines of a whole table of these rows, with dots before the row at `gap`. The widest columns
    /// are cut to fit it in `room`.
    pub fn frame(&mut self, batch: &Batch, gap: Option<usize>, room: usize) -> Result<Vec<String>> {
        self.held = self.cells(batch)?;
        gap.into_iter().for_each(|gap| self.held.insert(gap, vec!["…".to_owned(); self.fields.len()]));
        let names = self.widen();
        let fits = |most: &usize| self.widths.iter().map(|width| width.min(most) + 3).sum::<usize>() < room;
        let most = (NARROWEST..=WIDEST).rev().find(fits).unwrap_or(NARROWEST);
        self.widths.iter_mut().for_each(|width| *width = most.min(*width));
        let line = |row: &Vec<String>| self.line(&Vec::from_iter(row.iter().map(|cell| cut(cell, most))));
        let lines = [self.rule(), line(&names), self.rule()].into_iter().chain(self.held.iter().map(line));
        Ok(lines.chain([self.rule()]).collect())
    }

    /// Makes room for the rows that are held and for the names, which it returns.
    fn widen(&mut self) -> Vec<String> {
        let names: Vec<String> =
            self.fields.iter().map(|field| printable(&field.name).into_owned()).collect();
        self.widths.resize(names.len(), 0);
        for row in self.held.iter().chain([&names]) {
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.width().clamp(*width, WIDEST));
        }
        names
    }

    fn release(&mut self) -> Result<()> {
        let (first, names) = (self.widths.is_empty(), self.widen());
        let mut text =
            if first { [self.rule(), self.line(&names), self.rule()].concat() } else { String::new() };
        text.extend(std::mem::take(&mut self.held).iter().map(|row| self.line(row)));
        write_out(text.as_bytes())
    }

    fn rule(&self) -> String {
        self.widths
            .iter()
            .map(|width| format!("+-{}-", "-".repeat(*width)))
            .chain(["+\n".to_owned()])
            .collect()
    }

    fn line(&self, row: &[String]) -> String {
        let cells = row.iter().zip(&self.widths).zip(&self.fields).map(|((cell, width), field)| {
            let pad = " ".repeat(width.saturating_sub(cell.width()));
            if field.ty.kind.is_numeric() { format!("| {pad}{cell} ") } else { format!("| {cell}{pad} ") }
        });
        cells.chain(["|\n".to_owned()]).collect()
    }
}

pub(super) fn cut(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < room
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
