//! Shows an updating result in the shell as a table that is redrawn in place. It applies the changelog to an
//! in-memory copy of the result, and draws as many of the current rows as fit the terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use terminal_size::{Height, Width, terminal_size};
use tokio::time::{MissedTickBehavior, interval};

use super::table::{TablePrinter, cut};
use super::{unwritten, write_out};
use crate::config::Zone;
use crate::console::Console;
use crate::error::Result;
use crate::message::Batch;
use crate::plan::ResultShape;
use crate::state::RowCodec;

/// The lines of a frame that are not rows: the header, the rules and the count.
const FRAMING: usize = 5;
/// The lines printed after a cancelled frame. They are reserved so that its header stays on the screen.
const BELOW: usize = 3;
const FRAME_TIME: Duration = Duration::from_millis(100);
const BATCH_ROWS: usize = 4096;

pub(super) struct LiveView {
    shape: ResultShape,
    zone: Zone,
    /// The columns by which rows are sorted, and their codec. The `ORDER BY` columns come first and the
    /// retraction key follows, so that an updated row keeps its place.
    key: (Vec<usize>, RowCodec),
    codec: RowCodec,
    /// The current rows by key. They stay encoded, since only those on the screen have to be formatted.
    rows: BTreeMap<Vec<u8>, Vec<Box<[u8]>>>,
    count: usize,
    /// The printer is reused, so that the column widths carry over from frame to frame.
    table: TablePrinter,
}

impl LiveView {
    pub fn new(shape: &ResultShape, zone: Zone) -> Result<Self> {
        let types = Vec::from_iter(shape.fields.iter().map(|field| field.ty.arrow()));
        let retraction_key = shape.retraction_key.clone().unwrap_or_default();
        let order = shape.order.iter().take_while(|key| retraction_key.contains(&key.column));
        let rest = retraction_key.iter().map(|&column| (column, Default::default()));
        let key = Vec::from_iter(order.map(|key| (key.column, key.options)).chain(rest));
        let sorted = RowCodec::sorted(key.iter().map(|&(column, options)| (types[column].clone(), options)))?;
        Ok(Self {
            key: (key.into_iter().map(|(column, _)| column).collect(), sorted),
            codec: RowCodec::new(types)?,
            rows: BTreeMap::new(),
            count: 0,
            table: TablePrinter::new(shape.fields.clone(), zone),
            shape: shape.clone(),
            zone,
        })
    }

    /// Applies batches until the stream ends, and redraws the table at regular intervals.
    pub async fn follow(&mut self, mut batches: impl Stream<Item = Result<Batch>> + Unpin) -> Result<()> {
        let mut frames = interval(FRAME_TIME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        frames.reset();
        loop {
            tokio::select! {
                biased;
                _ = frames.tick() => {
                    let frame = self.frame("updating")?;
                    Console::Out.print_transient(frame.as_bytes(), frame.lines().count()).map_err(unwritten)?;
                }
                batch = batches.try_next() => match batch? {
                    Some(batch) if batch.len == 0 => {}
                    Some(batch) => self.apply(&batch)?,
                    None => return Ok(()),
                },
            }
        }
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<()> {
        let (keys, rows) =
            (self.key.1.encode(&batch.select(&self.key.0))?, self.codec.encode(&batch.columns)?);
        for row in 0..batch.len {
            if batch.change(row).adds() {
                self.rows
                    .entry(keys.row(row).to_vec())
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(rows.row(row).into());
                self.count += 1;
            } else if let Some(equals) = self.rows.get_mut(keys.row(row)) {
                equals.pop();
                self.count -= 1;
                if equals.is_empty() {
                    self.rows.remove(keys.row(row));
                }
            }
        }
        Ok(())
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.rows.values().flatten().map(|row| &**row)
    }

    fn decode(&self, rows: &[&[u8]]) -> Result<Batch> {
        Ok(Batch::new(self.codec.decode(rows.iter().copied())?, rows.len()))
    }

    /// Renders a table that fits the terminal, leaving out rows from the middle if necessary.
    fn frame(&mut self, state: &str) -> Result<String> {
        let (Width(width), Height(height)) = terminal_size().unwrap_or((Width(80), Height(24)));
        let room = usize::from(height).saturating_sub(FRAMING + BELOW).max(1);
        let (head, tail) = if self.count <= room { (self.count, 0) } else { (room / 2, (room - 1) / 2) };
        let last = Vec::from_iter(self.all().rev().take(tail));
        let batch = self.decode(&Vec::from_iter(self.all().take(head).chain(last.into_iter().rev())))?;
        let mut lines = self.table.frame(&batch, (batch.len < self.count).then_some(head), width.into())?;
        let hidden =
            Some(self.count - batch.len).filter(|&rows| rows > 0).map(|rows| format!(", {rows} not shown"));
        let plural = if self.count == 1 { "" } else { "s" };
        lines.push(format!("{} row{plural}{} ({state})", self.count, hidden.unwrap_or_default()));
        Ok(lines.iter().map(|line| cut(line.trim_end(), width.into()) + "\n").collect())
    }

    /// Prints all rows if the result is `complete`, and otherwise one last frame.
    pub fn finish(&mut self, complete: bool) -> Result<()> {
        if !complete {
            return write_out(self.frame("incomplete")?.as_bytes());
        }
        let mut table = TablePrinter::new(self.shape.fields.clone(), self.zone);
        Vec::from_iter(self.all())
            .chunks(BATCH_ROWS)
            .try_for_each(|rows| table.print(&self.decode(rows)?))?;
        table.finish(true)
    }
}
