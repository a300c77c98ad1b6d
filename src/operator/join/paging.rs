//! Keeps the rows of a regular join's hot key in pages, and matches input rows against them.
//!
//! A row's page is the hash of its retraction key. If its side only inserts, consecutive rows share a page.

use arrow::array::ArrayRef;

use super::matcher::JoinMatcher;
use crate::error::Result;
use crate::message::Change;
use crate::operator::OperatorOutput;
use crate::state::{KeyedRows, PAGE_BYTES, StateKeys, page_numbers};

impl JoinMatcher {
    /// Brings back the stored rows that have the same retraction keys as the given ones.
    pub fn page_in(
        &mut self,
        port: usize,
        columns: &[ArrayRef],
        ids: &[u32],
        keys: &mut StateKeys,
    ) -> Result<()> {
        let Some(retraction_key) =
            self.matching.sides[port].retraction_key.as_ref().filter(|_| keys.uses_pages())
        else {
            return Ok(());
        };
        let columns = Vec::from_iter(retraction_key.iter().map(|&column| columns[column].clone()));
        let pages = ids.iter().copied().zip(page_numbers(&columns, ids.len())?);
        for page in
            keys.take_pages(port, Vec::from_iter(pages.filter(|&(id, _)| keys.has_pages(id, port))))?
        {
            let (rows, _) = self.import(port, &page, keys)?;
            self.rows[port].expire_rows(rows, keys);
        }
        Ok(())
    }

    /// Moves a side's rows to pages, for each key that has at least `least` bytes of them.
    pub fn page_out(&mut self, port: usize, least: usize, keys: &mut StateKeys) -> Result<()> {
        let row_bytes = self.rows[port].row_bytes();
        for key in Vec::from_iter(keys.changed()) {
            let rows = &self.rows[port];
            if rows.of(key).nth(least / row_bytes).is_none() {
                continue;
            }
            let (ids, mut pages) = (Vec::from_iter(rows.of(key)), Vec::new());
            if let Some(columns) = &self.matching.sides[port].retraction_key {
                for ids in rows.store.batches(&ids) {
                    pages.extend(page_numbers(&rows.store.gather(ids, columns.iter().copied())?, ids.len())?);
                }
            } else {
                for ids in ids.chunks(PAGE_BYTES.div_ceil(row_bytes)) {
                    pages.resize(pages.len() + ids.len(), keys.next_page(key));
                }
            }
            self.write_pages(port, key, pages.into_iter().zip(ids.iter().copied()).collect(), keys)?;
            ids.into_iter().for_each(|id| self.rows[port].remove(id, keys));
        }
        Ok(())
    }

    fn write_pages(&self, port: usize, key: u32, rows: Vec<(u64, u32)>, keys: &mut StateKeys) -> Result<()> {
        let stamp = rows.iter().filter_map(|&(_, id)| self.rows[port].key_stamp(id, keys)).max();
        keys.write_pages((key, port), (rows, self.rows[port].row_bytes()), stamp, |ids, pages, state| {
            self.export_rows(port, ids, pages, state, |_| Vec::new())
        })
    }

    /// Matches rows of `port`, which all have `key`, against the pages of the other side. `no_rows` returns
    /// an empty table for that side, which holds a few pages at a time.
    pub async fn probe_pages(
        &mut self,
        (port, key): (usize, u32),
        probes: &[(Change, u32)],
        no_rows: impl Fn() -> Result<KeyedRows> + Send,
        keys: &mut StateKeys,
        out: &mut OperatorOutput<'_>,
    ) -> Result<()> {
        self.send(out).await?;
        let (other, mut cursor) = (1 - port, Some(0));
        let resident = self.replace_side(other, (no_rows()?, Vec::new()));
        while let Some(from) = cursor {
            let (pages, mut rows);
            ((pages, cursor), rows) = (keys.scan_pages(key, other, from)?, Vec::new());
            for (page, numbers) in pages {
                let live = self.import(other, &page, keys)?.0.into_iter().zip(numbers);
                rows.extend(live.filter(|&(id, _)| !self.rows[other].has_expired(id, keys)));
            }
            for &(change, own) in probes {
                let mut others = rows.iter().map(|&(id, _)| id);
                self.add_pairs((change, port, own), move |_| others.next(), out).await?;
            }
            self.send(out).await?;
            if self.counts_matches(other) {
                self.write_pages(
                    other,
                    key,
                    rows.into_iter().map(|(id, number)| (number, id)).collect(),
                    keys,
                )?;
            }
            self.replace_side(other, (no_rows()?, Vec::new()));
        }
        self.replace_side(other, resident);
        Ok(())
    }
}
