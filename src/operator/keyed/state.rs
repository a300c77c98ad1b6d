//! Runs a keyed operator, and decides when its state must move between the memory and the store.

use std::sync::Arc;

use async_trait::async_trait;

use super::bundle::Bundle;
use super::load::DueSearch;
use super::{AT_END, KeyedFactory, KeyedOperator};
use crate::error::Result;
use crate::message::{Batch, MAX_WATERMARK, MIN_WATERMARK};
use crate::operator::{Operator, OperatorOutput};
use crate::state::{EncodedKeys, MemoryReservation, Pause, StateKeys, StateSchema, StateStore, hashes_of};

/// State of this size can be spilled and loaded again for every batch.
const CHEAP_TO_LOAD: usize = 64 << 10;

/// Among this many keys, few come twice between two flushes, so that putting a flush off saves little.
const MANY_KEYS: usize = 1 << 18;
/// The state of this many keys stays in the processor's cache.
const CACHED_KEYS: usize = 2048;

/// A keyed operator in one task, with all of its state.
pub(crate) struct KeyedState {
    pub(super) factory: Arc<dyn KeyedFactory>,
    pub schema: StateSchema,
    pub(super) operator: Box<dyn KeyedOperator>,
    pub(super) keys: StateKeys,
    pub(super) bundle: Bundle,
    /// Whether the store may have keys that are not in memory.
    pub(super) has_spilled: bool,
    pub(super) memory: MemoryReservation,
    /// The size of the state that the first batch after the last spill brought into memory.
    pub(super) working_set: Option<usize>,
    pub(super) watermark: i64,
    next_expiry: i64,
    /// Returns the wall-clock time, in epoch milliseconds.
    pub(super) clock: fn() -> i64,
    /// The most that the operator has held after a flush.
    #[cfg(test)]
    pub peak_bytes: usize,
}

impl KeyedState {
    pub(super) fn new(factory: Arc<dyn KeyedFactory>) -> Result<Self> {
        let (schema, memory) = (factory.schema()?, MemoryReservation::default());
        let clock = || chrono::Utc::now().timestamp_millis();
        Ok(Self {
            operator: factory.build()?,
            keys: StateKeys::new(&schema, clock()),
            bundle: Bundle::default(),
            factory,
            schema,
            has_spilled: false,
            memory,
            working_set: Some(0),
            watermark: MIN_WATERMARK,
            next_expiry: i64::MIN,
            clock,
            #[cfg(test)]
            peak_bytes: 0,
        })
    }

    #[cfg(test)]
    pub fn set_clock(&mut self, clock: fn() -> i64) {
        (self.clock, self.keys.now, self.keys.history.created) = (clock, clock(), clock());
    }

    #[cfg(test)]
    pub fn bytes_in_memory(&self) -> usize {
        self.operator.state_bytes()
    }

    /// The bytes of state in memory, and in files.
    pub fn size(&self) -> (u64, u64) {
        (self.memory.bytes() as u64, self.keys.store.disk())
    }

    pub(super) fn read_clock(&mut self) {
        if self.schema.ttl.is_some() {
            self.keys.now = (self.clock)();
        }
    }

    /// Reports all that is held to the pool, and returns how much of that a spill would free.
    pub(super) fn measure(&mut self) -> usize {
        let bytes = self.operator.state_bytes() + self.keys.size();
        self.memory.resize(bytes + self.bundle.bytes + self.keys.store.memory());
        bytes
    }

    /// Whether it is time to spill.
    ///
    /// The keys of one batch come back after each spill. So that a key which is larger than the limit is not
    /// written and read again for every batch, the state must first grow well beyond them. That ends
    /// once many tasks do so, since together they would pass the limit by far.
    pub(super) fn is_full(&mut self) -> Result<bool> {
        let bytes = self.measure();
        if self.keys.count() == 0 && self.working_set.is_none() {
            return Ok(false);
        }
        let needed = *self.working_set.get_or_insert(bytes);
        self.memory.check_fits(needed, "the state of one key")?;
        let has_grown = needed < CHEAP_TO_LOAD || bytes > needed + needed.min((needed / 8).max(32 << 20));
        Ok((has_grown || self.memory.is_crowded_out()) && self.memory.should_spill(bytes))
    }

    pub(super) async fn flush_operator(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.read_clock();
        self.operator.flush(&mut self.keys, out).await?;
        self.settle();
        Ok(())
    }

    async fn flush_and_spill(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        self.flush_operator(out).await?;
        if self.is_full()? { self.spill() } else { Ok(()) }
    }

    fn keys_of(&mut self, port: usize, batch: &Batch) -> Result<EncodedKeys> {
        let key = self.schema.input_keys.get(port).map(|key| batch.select(key));
        EncodedKeys::new(&key.unwrap_or_else(|| self.keys.number_rows(batch.len)), batch.len)
    }

    /// Loads the keys of a batch and has the operator process it, in as many parts as the memory requires.
    pub(super) async fn apply(
        &mut self,
        port: usize,
        batch: Batch,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        let encoded = self.keys_of(port, &batch)?;
        let mut start = 0;
        while start < batch.len {
            self.read_clock();
            let flushes_early = self.keys.count() >= MANY_KEYS && self.operator.flushes_cheaply();
            let enough = if flushes_early { start + CACHED_KEYS } else { batch.len };
            let ids = self.load_rows(&encoded, &batch, start..enough, out)?;
            let rows =
                if ids.len() == batch.len { batch.clone() } else { batch.slice(start..start + ids.len()) };
            self.operator.process(port, rows, &ids, &mut self.keys, out).await?;
            start += ids.len();
            if self.is_full()? {
                self.flush_operator(out).await?;
                self.spill()?;
                if self.factory.allows_bundles() && !self.bundle.is_open() {
                    self.bundle.open_if_needed();
                }
            } else if flushes_early && self.keys.touched().len() >= CACHED_KEYS / 2 {
                self.flush_operator(out).await?;
            }
        }
        Ok(())
    }

    /// Applies a batch to the keys in memory, and then to those in the store, a few at a time.
    async fn sweep(&mut self, batch: &Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let (mut ids, mut search) = (Vec::from_iter(self.keys.ids()), self.search_due(AT_END));
        loop {
            self.operator.sweep(batch, &ids, &mut self.keys, out).await?;
            self.flush_and_spill(out).await?;
            if search.is_done() {
                return Ok(());
            }
            self.load_due(&mut search, out)?;
            ids = self.keys.touched().to_vec();
        }
    }

    /// About how many bytes a key will bring back from its pages by `horizon`, if any.
    fn bytes_due(&self, id: u32, horizon: i64) -> Option<usize> {
        let pages = self.operator.pages_due(id, horizon);
        (pages > 0).then(|| pages * self.keys.page_bytes(id))
    }

    /// Whether the keys in memory would together bring back too much.
    fn has_many_pages_due(&self, horizon: i64) -> bool {
        let due = Vec::from_iter(self.keys.paged().filter_map(|id| self.bytes_due(id, horizon)));
        due.len() > 1 && due.iter().sum::<usize>() > self.memory.pool.allowance()
    }

    /// Loads some keys that are due, and leaves room for the work on them and for what they bring back from their pages.
    fn load_group(&mut self, search: &mut DueSearch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let (most, mut paged) = (self.memory.bytes() + self.memory.pool.full_allowance(), 0);
        while !search.is_done() {
            let id = self.load_due(search, out)?;
            paged += id.and_then(|id| self.bytes_due(id, search.horizon)).unwrap_or(0);
            if self.is_full()? || self.memory.bytes() > most || paged > self.memory.pool.allowance() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn settle(&mut self) {
        #[cfg(test)]
        {
            self.peak_bytes = self.peak_bytes.max(self.operator.state_bytes());
        }
        self.keys.settle(|id| self.operator.is_empty(id));
    }
}

#[async_trait]
impl Operator for KeyedState {
    async fn process(&mut self, port: usize, batch: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let _busy = self.memory.pool.enter();
        if self.operator.concerns_all_keys(&batch) {
            return self.sweep(&batch, out).await;
        }
        if !self.bundle.is_open() {
            return self.apply(port, batch, out).await;
        }
        let keys = self.keys_of(port, &batch)?;
        self.bundle.push(port, &batch, &keys, (self.clock)())?;
        self.apply_bundle_if_due(out).await
    }

    async fn flush(&mut self, out: &mut OperatorOutput<'_>) -> Result<()> {
        let _busy = self.memory.pool.enter();
        self.apply_bundle_if_due(out).await?;
        self.flush_and_spill(out).await
    }

    async fn advance_watermark(&mut self, watermark: i64, out: &mut OperatorOutput<'_>) -> Result<i64> {
        let _busy = self.memory.pool.enter();
        if self.watermark == MAX_WATERMARK {
            return Ok(MAX_WATERMARK);
        } else if watermark == MAX_WATERMARK {
            self.close_bundle();
            self.apply_bundle_if_due(out).await?;
        } else if self.has_bundle() {
            self.bundle.watermark = Some(watermark);
            return Ok(MIN_WATERMARK);
        }
        let horizon = self.operator.horizon(watermark).min(AT_END);
        if self.has_many_pages_due(horizon) {
            self.flush_operator(out).await?;
            self.spill()?;
        }
        let (mut search, mut has_paused) = (self.search_due(horizon), false);
        self.keys.pause = Pause::Allowed;
        loop {
            self.load_group(&mut search, out)?;
            let next = self.operator.advance_watermark(watermark, &mut self.keys, out).await?;
            self.flush_operator(out).await?;
            has_paused |= std::mem::replace(&mut self.keys.pause, Pause::Forbidden) == Pause::Taken;
            if has_paused || !search.is_done() {
                // The next keys need an operator that has yet to get this watermark.
                self.spill()?;
                if search.is_done() {
                    (search, has_paused) = (self.search_due(horizon), false);
                }
                continue;
            }
            self.watermark = watermark;
            if watermark == MAX_WATERMARK {
                self.discard()?;
            }
            return Ok(next);
        }
    }

    fn needs_ticks(&self) -> bool {
        self.schema.ttl.is_some() || self.operator.needs_ticks()
    }

    async fn tick(&mut self, now: i64, out: &mut OperatorOutput<'_>) -> Result<()> {
        // A key that is due at the earliest time must always be in memory.
        if self.has_spilled && self.keys.store.earliest_due() == MIN_WATERMARK {
            self.flush_operator(out).await?;
            self.advance_watermark(self.watermark, out).await?;
        }
        self.keys.now = now;
        self.operator.tick(&self.keys)?;
        // A sweep visits every key in memory, so sweeps are spaced out. Such state may therefore outlive its
        // TTL by an eighth.
        if let Some(ttl) = self.keys.ttl().filter(|_| now >= self.next_expiry) {
            self.next_expiry = now.saturating_add(ttl / 8);
            self.flush_operator(out).await?;
            self.operator.expire(&Vec::from_iter(self.keys.ids()), &mut self.keys, out)?;
            self.flush_operator(out).await?;
            // Keys with pages expire only when they are loaded.
            let mut search = self.search_due(AT_END);
            while !search.is_done() {
                self.load_due(&mut search, out)?;
                self.flush_and_spill(out).await?;
            }
        }
        Ok(())
    }

    fn set_memory(&mut self, memory: MemoryReservation) {
        self.keys.store = StateStore::new(memory.pool.clone(), hashes_of(0, 1), Vec::new());
        self.memory = memory;
    }

    fn state(&mut self) -> Option<&mut KeyedState> {
        Some(self)
    }
}
