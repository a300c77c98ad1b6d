//! A generated table as a lookup source, which the `faker` connector offers. It has one row for every key.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::cast;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use xxhash_rust::xxh3::xxh3_64;

use super::random::GeneratorClock;
use super::{Datagen, GeneratedColumn};
use crate::config::Zone;
use crate::connector::LookupSource;
use crate::error::Result;
use crate::message::{Batch, Lookup, LookupFactory};
use crate::state::RowCodec;
use crate::types::Field;

#[derive(Clone)]
struct DatagenLookup {
    keys: Vec<Field>,
    columns: Vec<(Field, Arc<GeneratedColumn>)>,
    zone: Zone,
}

impl LookupSource for Datagen {
    fn lookup_factory(&self, keys: &[Field], fields: &[Field]) -> LookupFactory {
        let columns = fields.iter().map(|field| (field.clone(), self.columns[&field.name].clone())).collect();
        let lookup = DatagenLookup { keys: keys.to_vec(), columns, zone: self.zone };
        Arc::new(move || Ok(Box::new(lookup.clone())))
    }
}

impl DatagenLookup {
    /// Generates a row for each key. The key's hash serves as the row number, so a key gets the same random
    /// draws in any batch.
    fn rows(&self, keys: &Batch) -> Result<Batch> {
        let encoded = RowCodec::new(self.keys.iter().map(|key| key.ty.arrow()))?.encode(&keys.columns)?;
        let clock = GeneratorClock::at(chrono::Utc::now().timestamp_millis(), self.zone);
        let column = |(field, column): &(Field, Arc<GeneratedColumn>)| -> Result<ArrayRef> {
            match self.keys.iter().position(|key| key.name == field.name) {
                Some(key) => Ok(cast(&keys.columns[key], &field.ty.arrow())?),
                None => column.generate((0..keys.len).map(|row| xxh3_64(encoded.row(row))), clock),
            }
        };
        let mut columns: Vec<ArrayRef> = self.columns.iter().map(column).collect::<Result<_>>()?;
        columns.push(Arc::new(UInt32Array::from_iter_values(0..keys.len as u32)));
        Ok(Batch::new(columns, keys.len))
    }
}

impl Lookup for DatagenLookup {
    fn find(&mut self, keys: Batch) -> BoxFuture<'_, Result<Batch>> {
        ready(self.rows(&keys)).boxed()
    }
}
