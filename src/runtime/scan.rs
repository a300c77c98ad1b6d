//! The tasks of a table scan: readers, and the decoders behind the scan shuffle.

use std::sync::Arc;

use super::align::Aligner;
use super::chain::Chain;
use super::outlet::Outlet;
use super::page::{Event, Page};
use super::reader::Reader;
use super::replay::Replay;
use crate::error::{Error, Result};
use crate::exchange::{OutputBuffer, Route};
use crate::message::{Decoded, Decoder, Raw, Remark, Sighting, Unpacker};
use crate::metrics::{JobMetrics, TaskMetrics};
use crate::table::Screen;

/// Needs no yield: the reader's window soon makes it wait.
pub(super) async fn read(
    mut reader: Reader,
    routes: impl Iterator<Item = Route>,
    buffer: Arc<OutputBuffer<Page>>,
    metrics: Arc<TaskMetrics>,
) -> Result<()> {
    let mut routes = routes.peekable();
    while let Some(page) = reader.next(&metrics.blocked).await? {
        if let Event::Barrier(_) = page.event {
            buffer.mark(page);
            continue;
        }
        metrics.bytes_in.add(page.event.bytes_read());
        // Only work takes a turn, or splits of one batch and an end would all meet one decoder.
        let route = if matches!(page.event, Event::Raw(_)) { routes.next() } else { routes.peek().copied() };
        metrics.blocked.waiting(buffer.send(route.unwrap_or(Route::Arbitrary), page)).await;
    }
    buffer.finish();
    Ok(())
}

pub(super) enum RawInput {
    Forward(Box<Reader>),
    Shuffled(Aligner),
}

/// Takes any split's pages in any order, and answers each under the same position.
pub(super) struct DecodeTask {
    pub input: RawInput,
    pub table: String,
    pub unpacker: Option<Box<dyn Unpacker>>,
    pub decoder: Box<dyn Decoder>,
    pub screen: Screen,
    pub chain: Chain,
    pub replay: Replay,
    pub outlets: Vec<Outlet>,
    pub metrics: Arc<TaskMetrics>,
    pub job: Arc<JobMetrics>,
}

impl DecodeTask {
    pub async fn run(mut self) -> Result<()> {
        self.chain.answer(&self.metrics.blocked).await?;
        while let Some(Page { position, event }) = self.next().await? {
            if let Event::Barrier(barrier) = event {
                self.outlets.iter().for_each(|outlet| outlet.pass(barrier));
                continue;
            }
            let position = position.ok_or_else(|| Error::internal("a raw batch has no position"))?;
            self.metrics.bytes_in.add(event.bytes_read());
            // Anything but rows goes to every outlet alike.
            let notice = match event {
                Event::Raw(raw) => self.unpack_and_decode(raw).await.err().map(Event::Failed),
                other => Some(other),
            };
            for (outlet, outbox) in self.outlets.iter().zip(&mut self.chain.outboxes) {
                let outbox = std::mem::take(outbox);
                let rows = Event::Rows { batches: outbox.batches, watermark: outbox.watermark };
                outlet.answer(position, notice.clone().unwrap_or(rows)).await?;
            }
            tokio::task::yield_now().await;
        }
        self.outlets.iter().for_each(Outlet::finish);
        Ok(())
    }

    async fn unpack_and_decode(&mut self, mut raw: Raw) -> Result<()> {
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
    async fn decode(&mut self, raw: &Raw) -> Result<()> {
        let decoded = self.decoder.decode(raw)?;
        let error = match self.process(raw, decoded) {
            Err(error) => error,
            Ok(()) => match self.chain.answer(&self.metrics.blocked).await {
                Err(error) if !self.chain.lookup_failed => error,
                outcome => return outcome,
            },
        };
        // An operator may fail on a row that comes before the one that was met first, or before a bad
        // record. The earliest is reported, since smaller batches would have stopped there.
        let (rows, records) = self.screen.rows_with_records(self.decoder.as_mut(), raw)?;
        Err(match self.replay.first_failure(&rows).await {
            Some((row, failure)) => failure.within(raw.place(records[row])),
            None => error,
        })
    }

    fn process(&mut self, raw: &Raw, mut decoded: Decoded) -> Result<()> {
        let split = &raw.split.name;
        self.metrics.batches_in.add(1);
        self.metrics.rows_in.add(decoded.batch.len as u64);
        for Remark { about, text } in decoded.remarks.drain(..) {
            self.job.losses.remark(&self.table, about, format!("{split}: {text}"));
        }
        for Sighting { column, seen, near } in decoded.sightings.drain(..) {
            self.job.losses.sighting(&self.table, column, seen, near);
        }
        if let Some(warning) = &raw.split.detected.warning {
            self.job.losses.remark(&self.table, String::new(), warning.clone());
        }
        let blame = |error: Error| error.within(format!("a row of {split}"));
        // Nothing looks for a NULL event time until the watermark, which comes first, has tripped on one.
        let outcome = decoded.bad.is_empty().then(|| self.chain.process(0, decoded.batch.clone()));
        if let Some(Ok(())) = outcome {
            return self.chain.set_aside(None);
        }
        let Some(screened) = self.screen.sift(self.decoder.as_mut(), raw, decoded)? else {
            return outcome.unwrap_or(Ok(())).map_err(blame);
        };
        let (number, example) = screened.first;
        self.job.losses.bad(&self.table, screened.count as u64, (split.clone(), number, example));
        self.chain.process(0, screened.rows).map_err(blame)?;
        self.chain.set_aside(screened.letters)
    }
}
