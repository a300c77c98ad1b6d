//! The tasks of a table scan: readers, and the decoders behind the scan shuffle.

use std::sync::Arc;

use super::align::BarrierAligner;
use super::chain::OperatorChain;
use super::page::{Page, PageEvent};
use super::reader::SourceReader;
use super::replay::FailureReplay;
use super::result_partition::ResultPartition;
use crate::error::{Error, Result};
use crate::exchange::{OutputBuffer, PageRoute};
use crate::message::{ColumnPresence, DecodeWarning, DecodedBatch, Decoder, RawBatch, Unpacker};
use crate::metrics::{JobMetrics, TaskMetrics};
use crate::table::BadRecordHandler;

/// Needs no yield: the reader's window soon makes it wait.
pub(super) async fn read(
    mut reader: SourceReader,
    routes: impl Iterator<Item = PageRoute>,
    buffer: Arc<OutputBuffer<Page>>,
    metrics: Arc<TaskMetrics>,
) -> Result<()> {
    let mut routes = routes.peekable();
    while let Some(page) = reader.next(&metrics.blocked).await? {
        if let PageEvent::Barrier(_) = page.event {
            buffer.send_marker(page);
            continue;
        }
        metrics.bytes_in.add(page.event.bytes_read());
        // Only work takes a turn, or splits of one batch and an end would all meet one decoder.
        let route =
            if matches!(page.event, PageEvent::Raw(_)) { routes.next() } else { routes.peek().copied() };
        metrics.blocked.waiting(buffer.send(route.unwrap_or(PageRoute::Arbitrary), page)).await;
    }
    buffer.finish();
    Ok(())
}

pub(super) enum RawInput {
    Forward(Box<SourceReader>),
    Shuffled(BarrierAligner),
}

/// Takes any split's pages in any order, and answers each under the same position.
pub(super) struct DecodeTask {
    pub input: RawInput,
    pub table: String,
    pub unpacker: Option<Box<dyn Unpacker>>,
    pub decoder: Box<dyn Decoder>,
    pub bad_record_handler: BadRecordHandler,
    pub chain: OperatorChain,
    pub replay: FailureReplay,
    pub result_partitions: Vec<ResultPartition>,
    pub metrics: Arc<TaskMetrics>,
    pub job: Arc<JobMetrics>,
}

impl DecodeTask {
    pub async fn run(mut self) -> Result<()> {
        self.chain.complete_lookups(&self.metrics.blocked).await?;
        while let Some(Page { position, event }) = self.next().await? {
            if let PageEvent::Barrier(barrier) = event {
                self.result_partitions
                    .iter()
                    .for_each(|result_partition| result_partition.broadcast(barrier));
                continue;
            }
            let position = position.ok_or_else(|| Error::internal("a raw batch has no position"))?;
            self.metrics.bytes_in.add(event.bytes_read());
            // Anything but rows goes to every outlet alike.
            let notice = match event {
                PageEvent::Raw(raw) => self.unpack_and_decode(raw).await.err().map(PageEvent::Failed),
                other => Some(other),
            };
            for (result_partition, outbox) in self.result_partitions.iter().zip(&mut self.chain.outboxes) {
                let outbox = std::mem::take(outbox);
                let rows = PageEvent::Rows { batches: outbox.batches, watermark: outbox.watermark };
                result_partition.send_split_page(position, notice.clone().unwrap_or(rows)).await?;
            }
            tokio::task::yield_now().await;
        }
        self.result_partitions.iter().for_each(ResultPartition::finish);
        Ok(())
    }

    async fn unpack_and_decode(&mut self, mut raw: RawBatch) -> Result<()> {
        if let Some(unpacker) = &mut self.unpacker {
            raw = unpacker.unpack(raw)?;
        }
        self.decode(&raw).await
    }

    async fn next(&mut self) -> Result<Option<Page>> {
        match &mut self.input {
            RawInput::Forward(reader) => reader.next(&self.metrics.blocked).await,
            RawInput::Shuffled(client) => Ok(client.next().await?.map(|(_, page)| page)),
        }
    }

    /// Decodes a raw batch, and runs its rows through the chain.
    async fn decode(&mut self, raw: &RawBatch) -> Result<()> {
        let decoded = self.decoder.decode(raw)?;
        let error = match self.process(raw, decoded) {
            Err(error) => error,
            Ok(()) => match self.chain.complete_lookups(&self.metrics.blocked).await {
                Err(error) if !self.chain.lookup_failed => error,
                outcome => return outcome,
            },
        };
        // An operator may fail on a row that comes before the one that was met first, or before a bad
        // record. The earliest is reported, since smaller batches would have stopped there.
        let (rows, records) = self.bad_record_handler.rows_with_records(self.decoder.as_mut(), raw)?;
        Err(match self.replay.first_failure(&rows).await {
            Some((row, failure)) => failure.context(raw.describe_record(records[row])),
            None => error,
        })
    }

    fn process(&mut self, raw: &RawBatch, mut decoded: DecodedBatch) -> Result<()> {
        let split = &raw.split.name;
        self.metrics.batches_in.add(1);
        self.metrics.rows_in.add(decoded.batch.len as u64);
        for DecodeWarning { about, text } in decoded.decode_warnings.drain(..) {
            self.job.losses.decode_warning(&self.table, about, format!("{split}: {text}"));
        }
        for ColumnPresence { column, seen, near } in decoded.column_presences.drain(..) {
            self.job.losses.column_presence(&self.table, column, seen, near);
        }
        if let Some(warning) = &raw.split.detected.warning {
            self.job.losses.decode_warning(&self.table, String::new(), warning.clone());
        }
        let blame = |error: Error| error.context(format!("a row of {split}"));
        // Nothing looks for a NULL event time until the watermark, which comes first, has tripped on one.
        let outcome = decoded.bad_records.is_empty().then(|| self.chain.process(0, decoded.batch.clone()));
        if let Some(Ok(())) = outcome {
            return self.chain.process_dead_letters(None);
        }
        let Some(handled) = self.bad_record_handler.handle(self.decoder.as_mut(), raw, decoded)? else {
            return outcome.unwrap_or(Ok(())).map_err(blame);
        };
        let (number, example) = handled.first;
        self.job.losses.bad(&self.table, handled.count as u64, (split.clone(), number, example));
        self.chain.process(0, handled.rows).map_err(blame)?;
        self.chain.process_dead_letters(handled.dead_letters)
    }
}
