//! Slides an `OVER` frame across sorted rows. The outcome is a list of additions, retractions and reads,
//! which the accumulators then run in one call.

use std::collections::VecDeque;

use arrow::datatypes::DataType;

use super::position::RowPosition;
use crate::algebra::{Frame, SortKey};
use crate::error::Result;
use crate::message::{Batch, MIN_WATERMARK};
use crate::operator::accumulator::GroupUpdate;
use crate::operator::time::millis;
use crate::state::EncodedRows;

impl Frame {
    /// Whether the frame needs the values of the ordering column, and not just their order.
    fn needs_values(self) -> bool {
        !self.rows && [self.preceding, self.following].iter().flatten().any(|&bound| bound != 0)
    }
}

/// What a partition remembers about the rows that it has emitted.
pub(super) struct PartitionFrameState {
    pub rows: i64,
    /// The number of sets of rows that the order does not tell apart.
    pub peers: i64,
    /// The time of the last emitted row.
    pub emitted: i64,
    /// The positions and ids of the rows that have yet to leave the frame.
    pub framed: VecDeque<(i64, u32)>,
}

impl Default for PartitionFrameState {
    fn default() -> Self {
        Self { rows: 0, peers: 0, emitted: MIN_WATERMARK, framed: VecDeque::new() }
    }
}

/// One pass of the frame over a batch, which collects the accumulator updates of all its partitions.
pub(super) struct FrameSweep<'a> {
    frame: Frame,
    ids: &'a [u32],
    order: &'a EncodedRows,
    /// Each row's value in the ordering column, negated if the order descends. Only some frames need it.
    values: Option<Vec<i64>>,
    /// The accumulator updates. Their row numbers index the rows of `ids`, followed by those of `leaving`.
    pub steps: Vec<GroupUpdate>,
    pub leaving: Vec<u32>,
    /// The position of each row, in the order in which the rows were passed in. The reads in `steps` have the
    /// same order.
    pub positions: Vec<RowPosition>,
}

impl<'a> FrameSweep<'a> {
    pub fn new(
        frame: Frame,
        keys: &[SortKey],
        batch: &Batch,
        ids: &'a [u32],
        order: &'a EncodedRows,
    ) -> Result<Self> {
        let values = |&SortKey { column, options }| -> Result<Vec<i64>> {
            let column = &batch.columns[column];
            let unit = if *column.data_type() == DataType::Date32 { 86_400_000 } else { 1 };
            let factor = if options.descending { -unit } else { unit };
            let null = if options.nulls_first { i64::MIN } else { i64::MAX };
            Ok(millis(column)?
                .iter()
                .map(|value| value.map_or(null, |value| value.saturating_mul(factor)))
                .collect())
        };
        let values = keys.first().filter(|_| frame.needs_values()).map(values).transpose()?;
        Ok(Self { frame, ids, order, values, steps: Vec::new(), leaving: Vec::new(), positions: Vec::new() })
    }

    /// Slides the frame over a partition's next `rows`, which must be sorted.
    pub fn process_rows(&mut self, group: u32, partition: &mut PartitionFrameState, rows: &[u32]) {
        let (base, size) = (self.positions.len(), partition.rows + rows.len() as i64);
        for peers in rows.chunk_by(|&a, &b| self.order.row(a as usize) == self.order.row(b as usize)) {
            let indices = partition.rows..partition.rows + peers.len() as i64;
            (partition.rows, partition.peers) = (indices.end, partition.peers + 1);
            let place = RowPosition {
                index: 0,
                before: indices.start,
                through: indices.end,
                peers: partition.peers,
                size,
                seen: 0,
            };
            self.positions.extend(indices.map(|index| RowPosition { index, ..place }));
        }
        let places = &mut self.positions[base..];
        let position = |(place, &row): (&RowPosition, &u32)| match &self.values {
            Some(values) => values[row as usize],
            None if self.frame.rows => place.index,
            None => place.peers,
        };
        let positions: Vec<i64> = places.iter().zip(rows).map(position).collect();

        let mut entered = 0;
        for (place, &position) in places.iter_mut().zip(&positions) {
            let last = self.frame.following.map_or(i64::MAX, |following| position.saturating_add(following));
            while positions.get(entered).is_some_and(|&next| next <= last) {
                self.steps.push(GroupUpdate { group, row: rows[entered], weight: 1 });
                if self.frame.preceding.is_some() {
                    partition.framed.push_back((positions[entered], self.ids[rows[entered] as usize]));
                }
                entered += 1;
            }
            let first = self.frame.preceding.map_or(i64::MIN, |preceding| position.saturating_sub(preceding));
            while let Some((_, id)) = partition.framed.pop_front_if(|(position, _)| *position < first) {
                self.steps.push(GroupUpdate {
                    group,
                    row: (self.ids.len() + self.leaving.len()) as u32,
                    weight: -1,
                });
                self.leaving.push(id);
            }
            self.steps.push(GroupUpdate::read(group));
            place.seen = size - (rows.len() - entered) as i64;
        }
    }
}
