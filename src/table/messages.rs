//! The operator that encodes rows as messages, for a sink such as Kafka. Each message has a value, a key and
//! metadata. In an upsert table, a retraction becomes a tombstone: a message whose value is NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray};
use arrow::compute::nullif;
use async_trait::async_trait;
use hashbrown::HashSet;

use super::key::MessageKey;
use super::{ColumnOrigin, TableDefinition};
use crate::config::Zone;
use crate::connector;
use crate::error::Result;
use crate::format::RecordEncoder;
use crate::function::{Evaluator, Expr, FunctionRegistry};
use crate::message::{Batch, Change};
use crate::operator::{Operator, OperatorFactory, OperatorOutput};
use crate::types::Kind;

/// The encoder of a key or a value, and the input columns that it encodes.
type MessagePart = (RecordEncoder, Vec<usize>);

/// The factory of the operator that encodes messages and passes them to the sink's `prepare`.
#[derive(Clone)]
pub(super) struct EncodeMessages {
    value: MessagePart,
    key: Option<MessagePart>,
    upsert: bool,
    /// An expression for each metadata key that the connector can write.
    metadata: Vec<Expr>,
    output: Arc<dyn connector::Sink>,
}

impl EncodeMessages {
    pub fn new(
        table: &TableDefinition,
        value: MessagePart,
        key: Option<MessageKey>,
        output: Arc<dyn connector::Sink>,
        zone: Zone,
    ) -> Result<Self> {
        let metadata = |(name, kind): (&str, Kind)| {
            let origin = ColumnOrigin::Metadata { key: name.to_owned(), is_virtual: false };
            let mut written = table.columns.iter().filter(|column| column.is_written()).enumerate();
            let Some((index, column)) = written.find(|(_, column)| column.origin == origin) else {
                return Ok(Expr::null(Kind::Null));
            };
            let cast =
                FunctionRegistry::new(zone).cast(Expr::column(index, column.ty.clone()), &kind.nullable());
            cast.map_err(|error| error.context(format!("column '{}'", column.name)))
        };
        let part = |key: &MessageKey| {
            key.format.encoder(&key.fields).map(|format| (format, table.written(&key.columns)))
        };
        Ok(Self {
            value,
            key: key.as_ref().map(part).transpose()?,
            upsert: key.is_some_and(|key| key.upsert),
            metadata: output.metadata().into_iter().map(metadata).collect::<Result<_>>()?,
            output,
        })
    }
}

impl OperatorFactory for EncodeMessages {
    fn build(&self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(EncodeMessagesOperator(self.clone(), Evaluator::new(&self.metadata)?)))
    }
}

struct EncodeMessagesOperator(EncodeMessages, Evaluator);

#[async_trait]
impl Operator for EncodeMessagesOperator {
    async fn process(&mut self, _: usize, rows: Batch, out: &mut OperatorOutput<'_>) -> Result<()> {
        let Self(EncodeMessages { value, key, upsert, output, .. }, metadata) = self;
        let encode = |(format, columns): &MessagePart| {
            format.messages(&Batch { columns: rows.select(columns), ..rows.clone() })
        };
        let keys = key.as_ref().map_or_else(|| Ok(BinaryArray::new_null(rows.len)), encode)?;
        let mut values: ArrayRef = Arc::new(encode(value)?);
        let changes = rows.changes.as_ref().filter(|_| *upsert);
        if let Some(changes) = changes {
            values = nullif(&values, &changes.iter().map(|change| Some(!change.adds())).collect())?;
        }
        let needed = changes.map(|changes| needed(changes, &keys));
        let mut messages =
            Batch::new([vec![values, Arc::new(keys)], metadata.evaluate(&rows)?].concat(), rows.len);
        if let Some(needed) = needed {
            messages = messages.filter(&needed)?;
        }
        out.push(output.prepare(&messages)?).await
    }
}

/// Returns which rows must be sent. An update-before needs a tombstone only if no later row has its key. That
/// happens when a filter has dropped the update-after, or when the update has changed the key.
fn needed(changes: &[Change], keys: &BinaryArray) -> BooleanArray {
    let (mut later, mut needed) = (HashSet::with_capacity(changes.len()), vec![true; changes.len()]);
    for (row, key) in keys.iter().enumerate().rev() {
        needed[row] = later.insert(key) || changes[row] != Change::UpdateBefore;
    }
    needed.into()
}
