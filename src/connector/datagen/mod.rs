//! The `datagen` connector, which generates rows of sequences and random values. The `faker` connector is
//! built on it too.
//!
//! A reader emits only ranges of row numbers, at the times that its `Schedule` sets. A decoder computes each
//! value from the seed, the column's name and the row number. So the rows do not depend on which task
//! generates them, or on which other rows and columns are generated. Dates and times also depend on the
//! clock, which the reader records in each raw batch.

mod column;
mod lookup;
mod map;
mod random;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

pub(super) use column::GeneratedColumn;
pub(super) use random::{RandomColumn, RandomKind, null_rate, within};
use schedule::Schedule;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Connector, RECORD_LIMIT, ScanContext, Source, TableDeclaration};
use crate::config::{ConfigValue, OptionReader, Parallelism, Zone};
use crate::error::{Error, Result};
use crate::message::{Batch, DecodedBatch, Decoder, DiscoveredSplits, RawBatch, RawContent, SplitOffsets};
use crate::types::Field;

pub(super) fn configure(table: &TableDeclaration, options: &mut OptionReader) -> Result<Connector> {
    Ok(Connector {
        source: Some(Box::new(generated(table, options, GeneratedColumn::new)?)),
        ..Connector::default()
    })
}

/// Reads the options that `datagen` and `faker` share, and creates the source. `column` reads the options of
/// one column, and is given that column's seed.
pub(super) fn generated(
    table: &TableDeclaration,
    options: &mut OptionReader,
    column: impl Fn(&Field, u64, &mut OptionReader) -> Result<GeneratedColumn>,
) -> Result<Datagen> {
    let seed = options.get::<i64>("seed")?.map_or_else(rand::random, |seed| seed as u64);
    let column = |field: &Field| {
        let seed = xxh3_64_with_seed(field.name.as_bytes(), seed);
        Ok((field.name.clone(), Arc::new(column(field, seed, options)?)))
    };
    let columns: HashMap<_, _> = table.fields.iter().map(column).collect::<Result<_>>()?;
    let width = columns.values().fold(1, |sum: usize, column| sum.saturating_add(column.width()));
    if width > RECORD_LIMIT {
        return Err(Error::invalid(format!(
            "a generated row would be longer than {} MB",
            RECORD_LIMIT >> 20
        ))
        .hint("lower 'fields.#.length'"));
    }
    let rate = options.get_with("rows-per-second", |text| match u64::parse(text)? {
        0 => Err(Error::invalid("the rate must be above 0")),
        rate => Ok(rate),
    })?;
    let limits = columns.values().filter_map(|column| column.len());
    Ok(Datagen {
        rate: rate.unwrap_or(10_000),
        rows: limits.chain(options.get("number-of-rows")?).min(),
        partitions: options.get::<Parallelism>("partitions")?.map(|partitions| partitions.0),
        hot_share: options.get_with("hot-partition-share", share)?,
        zone: table.config.zone,
        width,
        columns,
    })
}

/// Parses a fraction from 0 to 1.
fn share(text: &str) -> Result<f64> {
    let share = Some(f64::parse(text)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| Error::invalid(format!("'{text}' is not a share from 0 to 1")))
}

/// The source of a generated table.
#[derive(Clone)]
pub(super) struct Datagen {
    columns: HashMap<String, Arc<GeneratedColumn>>,
    /// About how many bytes a row takes.
    width: usize,
    /// Rows per second, over all partitions.
    rate: u64,
    /// The total number of rows, if the table ends.
    rows: Option<u64>,
    partitions: Option<usize>,
    /// The fraction of all rows that partition 0 emits. The other partitions share the rest equally.
    hot_share: Option<f64>,
    zone: Zone,
}

impl Source for Datagen {
    fn bounded(&self) -> bool {
        self.rows.is_some()
    }

    fn splits(&self, scan: &ScanContext, saved: &SplitOffsets) -> Result<DiscoveredSplits> {
        // A job keeps the partitions of its first run, however many readers it has later.
        let partitions = if saved.is_empty() { self.partitions.unwrap_or(scan.readers) } else { saved.len() };
        let batch_rows = (scan.batch_size / self.width).max(1) as u64;
        let mut schedule = Schedule {
            start: tokio::time::Instant::now(),
            first: saved.values().flatten().map(|split_offset| split_offset.offset).max().unwrap_or(0),
            rate: self.rate,
            rows: self.rows.unwrap_or(u64::MAX),
            partitions: self.partitions.unwrap_or(partitions),
            hot_share: self.hot_share,
            round: (self.rate / 20)
                .min(batch_rows.saturating_mul(partitions as u64))
                .clamp(partitions as u64, u32::MAX.into()) as u32,
            width: self.width,
            batch_rows,
        };
        for &split_offset in saved.values().flatten() {
            schedule.resume_from(split_offset)?;
        }
        let split = |partition: usize| match saved.get(&partition.to_string()) {
            Some(split_offset) => {
                split_offset.map(|split_offset| schedule.split(partition, split_offset.offset))
            }
            None => Some(schedule.split(partition, 0)),
        };
        Ok(DiscoveredSplits { initial: (0..partitions).filter_map(split).collect(), later: None })
    }

    fn decoder(&self, fields: &[Field]) -> Option<Box<dyn Decoder>> {
        let columns = fields.iter().map(|field| self.columns[&field.name].clone()).collect();
        Some(Box::new(DatagenDecoder { columns, zone: self.zone }))
    }
}

struct DatagenDecoder {
    columns: Vec<Arc<GeneratedColumn>>,
    zone: Zone,
}

impl Decoder for DatagenDecoder {
    fn decode(&mut self, raw: &RawBatch) -> Result<DecodedBatch> {
        let RawContent::Generate { rows, now } = &raw.content else {
            return Err(Error::internal("datagen got records to decode"));
        };
        let clock = random::GeneratorClock::at(*now, self.zone);
        let columns = self.columns.iter().map(|column| column.generate(rows.clone(), clock));
        let batch = Batch::new(columns.collect::<Result<_>>()?, (rows.end - rows.start) as usize);
        Ok(batch.into())
    }
}
