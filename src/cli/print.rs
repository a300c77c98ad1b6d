//! Prints a query's rows on stdout, as a table, as CSV or as JSON. A table is formatted here. CSV and JSON
//! lines are encoded by the job's own tasks, so the printer only copies them.

use std::time::Duration;

use arrow::array::{AsArray, BinaryArray};
use futures::{Stream, TryStreamExt};

use super::live::LiveView;
use super::table::TablePrinter;
use super::write_out;
use crate::config::{TableConfig, Zone};
use crate::error::{Error, Result};
use crate::message::Batch;
use crate::plan::{ResultDelivery, ResultShape};
use crate::table::Printout;
use crate::text::escape_controls;

/// How long a table buffers its first rows, in case later ones widen its columns.
const SAMPLING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum ResultFormat {
    /// Aligned columns, for people
    Table,
    /// A header, then a line for each row
    Csv,
    /// An object on each line
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub(super) struct PrintArgs {
    /// How to print the rows of a query
    #[arg(long, value_enum, default_value = "table")]
    pub format: ResultFormat,
    /// Print every change with its kind, and not only the final rows
    #[arg(long)]
    pub changelog: bool,
    /// Whether somebody watches a terminal, on which an updating table can be drawn again and again.
    #[arg(skip)]
    pub redraws: bool,
}

impl PrintArgs {
    /// Chooses the printer for a result, and returns it with the way in which the job must deliver its rows.
    pub fn printer(self, shape: &ResultShape, config: &TableConfig) -> Result<(Printer, ResultDelivery)> {
        // A live view needs all rows, but a job that resumes does not send again those that it sent before.
        let (redraws, zone) = (self.redraws && config.state_key().is_none(), config.zone);
        if redraws && shape.updating && !self.changelog && matches!(self.format, ResultFormat::Table) {
            return Ok((Printer::Live(LiveView::new(shape, zone)?.into()), ResultDelivery::default()));
        }
        Printer::new(self.format, shape, self.changelog, zone)
    }
}

pub(super) enum Printer {
    Table {
        table: TablePrinter,
        printout: Printout,
    },
    /// Copies lines that the job has encoded. It holds the header until that has been printed.
    Lines(Option<BinaryArray>),
    /// Prints the single cell of `EXPLAIN ANALYZE` or `SHOW CREATE` as plain lines of text.
    Text,
    Live(Box<LiveView>),
}

impl Printer {
    /// Returns a printer that does not redraw, and the way in which the job must deliver its rows.
    pub fn new(
        format: ResultFormat,
        shape: &ResultShape,
        changelog: bool,
        zone: Zone,
    ) -> Result<(Self, ResultDelivery)> {
        let with_op = changelog || (shape.updating && !shape.bounded);
        let printout = Printout { csv: matches!(format, ResultFormat::Csv), with_op };
        let (printer, lines) = match format {
            ResultFormat::Table => (
                Self::Table { table: TablePrinter::new(printout.fields(&shape.fields), zone), printout },
                None,
            ),
            _ => (Self::Lines(printout.header(&shape.fields)?), Some(printout)),
        };
        Ok((printer, ResultDelivery { final_rows: !with_op, lines }))
    }

    /// Prints batches until the stream ends, and blocks the calling thread meanwhile.
    pub fn print_all(&mut self, mut batches: impl Stream<Item = Result<Batch>> + Unpin) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.map_err(|error| Error::failed(format!("cannot start a timer: {error}")))?.block_on(async {
            if let Self::Live(live) = self {
                return live.follow(batches).await;
            }
            let Some(first) = batches.try_next().await? else { return Ok(()) };
            self.print(&first)?;
            if let Ok(outcome) = tokio::time::timeout(SAMPLING, self.print_rest(&mut batches)).await {
                return outcome;
            }
            if let Self::Table { table, .. } = self {
                table.stop_sampling()?;
            }
            self.print_rest(batches).await
        })
    }

    async fn print_rest(&mut self, batches: impl Stream<Item = Result<Batch>>) -> Result<()> {
        batches.try_for_each(|batch| std::future::ready(self.print(&batch))).await
    }

    fn print(&mut self, batch: &Batch) -> Result<()> {
        match self {
            // An empty batch means that a checkpoint is waiting for the buffered rows to be printed.
            Self::Table { table, .. } if batch.len == 0 => table.stop_sampling(),
            _ if batch.len == 0 => Ok(()),
            Self::Live(live) => live.apply(batch),
            Self::Table { table, printout } => table.print(&printout.rows(batch.clone())),
            Self::Text => {
                let text = batch.columns[0].as_string::<i32>().value(0).replace("\r\n", "\n");
                write_out(escape_controls(&text, "\t\n", |c| c.escape_default().to_string()).as_bytes())
            }
            Self::Lines(header) => {
                print_header(header)?;
                write_out(batch.columns[0].as_binary::<i32>().value_data())
            }
        }
    }

    /// Prints what is still buffered. Unless the result is `complete`, it leaves out whatever would make it
    /// look so, such as a table's row count.
    pub fn finish(&mut self, complete: bool) -> Result<()> {
        match self {
            Self::Table { table, .. } => table.finish(complete),
            Self::Live(live) => live.finish(complete),
            Self::Lines(header) if complete => print_header(header),
            Self::Lines(_) | Self::Text => Ok(()),
        }
    }
}

fn print_header(header: &mut Option<BinaryArray>) -> Result<()> {
    header.take().map_or(Ok(()), |line| write_out(line.value_data()))
}
