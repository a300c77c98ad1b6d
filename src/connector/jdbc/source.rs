//! Scans a table, with one streamed query for each range of `scan.partition.column`.
//!
//! A new query cannot continue an old one's snapshot. So a scan that may have to resume gives each
//! row a *position*, which other rows do not affect, and reads in that order. A bookmark is the last
//! position read, and a batch never ends between two rows of one position.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, BinaryBuilder};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, RowStream};
use xxhash_rust::xxh3::xxh3_64;

use super::cells::{decode, natural_type, pack};
use super::failure::Failure;
use super::pool::Pool;
use super::relation::Relation;
use crate::config::{OptionReader, choose};
use crate::connector::{Declaration, Input, Scan};
use crate::error::{Error, Result};
use crate::message::{Bookmark, Bookmarks, Content, Decoded, Decoder, Raw, Split, SplitInfo, Splits};
use crate::types::Field;

#[derive(Clone)]
pub(super) struct Source {
    pool: Arc<Pool>,
    partition: Option<(String, Vec<Range>)>,
    /// The columns that give a row its position, if the job takes checkpoints.
    order: Option<Vec<Field>>,
}

/// From a value up to, and without, the next range's first. The last range ends with the upper bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range {
    pub from: i64,
    pub to: i64,
    pub is_last: bool,
}

pub(super) fn ranges(lower: i64, upper: i64, count: u64) -> Vec<Range> {
    let values = i128::from(upper) - i128::from(lower) + 1;
    let count = values.min(count.into());
    let start = |range: i128| (i128::from(lower) + values * range / count).min(upper.into()) as i64;
    (0..count)
        .map(|range| Range { from: start(range), to: start(range + 1), is_last: range + 1 == count })
        .collect()
}

impl Source {
    pub fn new(pool: &Arc<Pool>, table: &Declaration, options: &mut OptionReader) -> Result<Self> {
        // Rows are always streamed.
        options.get::<i64>("scan.fetch-size")?;
        options.get::<bool>("scan.auto-commit")?;
        // Filters run in the job under either policy.
        options.get_with("filter.handling.policy", |text| {
            choose("policy", text, &[("always", ()), ("never", ())])
        })?;
        let partition = match (
            options.get("scan.partition.column")?,
            options.get("scan.partition.lower-bound")?,
            options.get("scan.partition.upper-bound")?,
            options.get::<u64>("scan.partition.num")?,
        ) {
            (None, None, None, None) => Ok(None),
            (.., Some(0 | 100_001..)) => Err("'scan.partition.num' must be from 1 to 100000"),
            (_, Some(lower), Some(upper), _) if lower > upper => {
                Err("'scan.partition.lower-bound' is above the upper bound")
            }
            (Some(column), Some(lower), Some(upper), Some(count)) => {
                Ok(Some((column, ranges(lower, upper, count))))
            }
            _ => Err("'scan.partition.column', '.lower-bound', '.upper-bound' and '.num' need each other"),
        };
        let field = |&column: &usize| table.fields[column].clone();
        let time = table
            .event_time
            .as_ref()
            .map(field)
            .filter(|time| time.ty.kind.is_timestamp() || time.ty.kind.is_integer());
        let order = match (table.primary_key.iter().map(field).collect::<Vec<_>>(), time) {
            // Any other order would make rows late.
            (_, Some(time)) => vec![time],
            (key, _) if key.is_empty() => table.fields.to_vec(),
            (key, _) => key,
        };
        let order = table.config.state_key().is_some().then_some(order);
        Ok(Self { pool: pool.clone(), partition: partition.map_err(Error::invalid)?, order })
    }

    /// What a range's split is known by. A bookmark means nothing in another order, so the id tells that too,
    /// unless the range has been read to its end, or was begun under an id without it.
    fn id(&self, range: Option<Range>, saved: &Bookmarks) -> String {
        let range = range.map_or("all".to_owned(), |range| format!("{} to {}", range.from, range.to));
        let Some(order) = self.order.as_ref().filter(|_| !saved.contains_key(&range)) else { return range };
        let start = format!("{range} by ");
        if let Some((id, None)) = saved.range(start.clone()..).next().filter(|(id, _)| id.starts_with(&start))
        {
            return id.clone();
        }
        let column =
            |Field { name, ty }: &Field| format!("{name} {},", natural_type(&ty.kind).unwrap_or_default());
        format!("{start}{:08x}", xxh3_64(order.iter().map(column).collect::<String>().as_bytes()) as u32)
    }

    /// The query of a range, which reads on after a position. `$1` to `$3` stand for those.
    fn query(
        &self,
        table: &Relation,
        fields: &[Field],
        range: Option<Range>,
        resumes: bool,
    ) -> Result<String> {
        let mut columns = fields.iter().map(|field| table.read(field)).collect::<Result<Vec<_>>>()?;
        let (mut condition, mut order) = ("TRUE".to_owned(), String::new());
        if let Some(((column, _), range)) = self.partition.as_ref().zip(range) {
            let (column, below) = (table.column(column)?.0, if range.is_last { "<=" } else { "<" });
            condition = format!("t.{column} >= $1 AND t.{column} {below} $2");
        }
        if let Some(fields) = &self.order {
            let key = fields.iter().map(|field| table.read(field)).collect::<Result<Vec<_>>>()?.join(", ");
            let position = match &fields[..] {
                [one] if one.ty.kind.is_integer() => key,
                [one] if one.ty.kind.is_timestamp() => {
                    format!("floor(extract(epoch FROM {key}) * 1000)::int8")
                }
                _ => format!("hashtextextended(ROW({key})::text, 0)"),
            };
            // NULLs are sorted last, and share the greatest position.
            let position_or_last = format!("COALESCE({position}, {})", i64::MAX);
            condition.extend(resumes.then(|| format!(" AND {position_or_last} > $3")));
            order = format!(" ORDER BY {position}");
            columns.push(position_or_last);
        }
        Ok(format!("SELECT {} FROM {} AS t WHERE {condition}{order}", columns.join(", "), table.name))
    }
}

/// Starts a query that has a range's bounds and a bookmark's position as its parameters.
async fn start(
    client: &Client,
    query: &str,
    range: Option<Range>,
    after: Bookmark,
) -> Result<RowStream, Failure> {
    let numbers = [range.map(|range| range.from), range.map(|range| range.to), Some(after.offset as i64)];
    let parameters: Vec<_> =
        numbers.iter().map(|number| (number as &(dyn ToSql + Sync), Type::INT8)).collect();
    Ok(client.query_typed_raw(query, parameters).await?)
}

impl Input for Source {
    fn bounded(&self) -> bool {
        true
    }

    fn splits(&self, scan: &Scan, saved: &Bookmarks) -> Result<Splits> {
        let ranges =
            self.partition.as_ref().map_or(vec![None], |(_, all)| all.iter().copied().map(Some).collect());
        let split = |range: Option<Range>| {
            let id = self.id(range, saved);
            let start = saved.get(&id).copied().flatten().unwrap_or_default();
            let reading = Reading::open(self.clone(), scan.clone(), range, start);
            let batches = stream::once(reading).map_ok(|reading| stream::try_unfold(reading, Reading::next));
            // With a size it waits for its turn, rather than take a connection at once.
            Split {
                id,
                file: None,
                start,
                size: Some(0),
                extent: Default::default(),
                batches: batches.try_flatten().boxed(),
            }
        };
        let now: Vec<Split> = ranges.into_iter().map(split).collect();
        if now.iter().filter(|split| saved.contains_key(&split.id)).count() < saved.len() {
            return Err(Error::invalid("the checkpoint has read it in other ranges or in another order")
                .hint(
                    "undo the edit of 'scan.partition.*', or of its key, its watermark or its columns; \
                 under another name, the table is read from its start",
                ));
        }
        Ok(Splits { now, later: None })
    }

    fn decoder(&self, fields: &[Field]) -> Option<Box<dyn Decoder>> {
        Some(Box::new(Rows(fields.to_vec())))
    }
}

struct Reading {
    source: Source,
    scan: Scan,
    info: Arc<SplitInfo>,
    /// `None` once all have come.
    rows: Option<(Client, Pin<Box<RowStream>>)>,
    records: BinaryBuilder,
    /// The last position among the records, and how many rows have been read up to there.
    bookmark: Bookmark,
}

impl Reading {
    async fn open(source: Source, scan: Scan, range: Option<Range>, bookmark: Bookmark) -> Result<Self> {
        let info = Arc::new(SplitInfo::new(source.pool.name(), Vec::new()));
        let (client, table) = source.pool.take().await?;
        let rows = source.pool.timely(async {
            start(&client, &source.query(table, &scan.fields, range, bookmark.mark > 0)?, range, bookmark)
                .await
        });
        let rows = Box::pin(rows.boxed().await.map_err(|failure| failure.error.within(&info.name))?);
        Ok(Self { source, scan, info, rows: Some((client, rows)), records: BinaryBuilder::new(), bookmark })
    }

    async fn next(mut self) -> Result<Option<(Raw, Self)>> {
        let raw = self.fill().await.map_err(|failure| failure.error.within(&self.info.name))?;
        Ok(raw.map(|raw| (raw, self)))
    }

    async fn fill(&mut self) -> Result<Option<Raw>, Failure> {
        let (columns, is_ordered) = (self.scan.fields.len(), self.source.order.is_some());
        while let Some((_, rows)) = &mut self.rows {
            let Some(row) = self.source.pool.timely(async { Ok(rows.try_next().await?) }).await? else {
                break;
            };
            let position =
                if is_ordered { row.try_get::<_, i64>(columns)? as u64 } else { self.bookmark.mark };
            let is_full = self.size() >= self.scan.batch_size && position != self.bookmark.offset;
            let raw = (is_full && !self.records.is_empty()).then(|| self.cut());
            pack(&row, columns, &mut self.records)?;
            self.bookmark = Bookmark::new(position, self.bookmark.mark + 1);
            if raw.is_some() {
                return Ok(raw);
            }
        }
        if let Some((client, _)) = self.rows.take() {
            self.source.pool.give_back(client);
        }
        Ok((!self.records.is_empty()).then(|| self.cut()))
    }

    fn size(&self) -> usize {
        self.records.values_slice().len() + size_of_val(self.records.offsets_slice())
    }

    fn cut(&mut self) -> Raw {
        let (size, first) = (self.size(), self.bookmark.mark - self.records.len() as u64 + 1);
        let content = Content::Records(self.records.finish());
        Raw { split: self.info.clone(), first, content, next: self.bookmark, size }
    }
}

struct Rows(Vec<Field>);

impl Decoder for Rows {
    fn decode(&mut self, raw: &Raw) -> Result<Decoded> {
        let records = raw.records().ok_or_else(|| Error::internal("PostgreSQL's rows are no records"))?;
        Ok(decode(records, &self.0).map_err(|error| error.within(&raw.split.name))?.into())
    }
}
