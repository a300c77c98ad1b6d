//! Serializes Arrow arrays, bytes and errors, so that pages and control messages can go to another process.
//!
//! A field opts in with `#[serde(with = "portable")]`. Arrays are written as Arrow IPC.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion_common::ScalarValue;
use datafusion_common::scalar::copy_array_data;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// A type that this module can serialize. Serde calls it through [`serialize`] and [`deserialize`].
pub(crate) trait Portable: Sized {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error>;

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
}

pub(crate) fn serialize<S: Serializer>(value: &impl Portable, to: S) -> Result<S::Ok, S::Error> {
    value.serialize_to(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: Portable>(from: D) -> Result<T, D::Error> {
    T::deserialize_from(from)
}

#[derive(Serialize, Deserialize)]
struct SerializedValue<T: Portable>(#[serde(with = "self")] T);

impl Portable for Bytes {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(from).map(Self::copy_from_slice)
    }
}

impl Portable for RecordBatch {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let write = || {
            let mut writer = StreamWriter::try_new(Vec::new(), self.schema_ref())?;
            writer.write(self)?;
            writer.into_inner()
        };
        to.serialize_bytes(&write().map_err(ser::Error::custom)?)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut stream = Buffer::from(<&[u8]>::deserialize(from)?);
        let batch = StreamDecoder::new().decode(&mut stream).map_err(de::Error::custom)?;
        let (schema, columns, len) = batch.ok_or_else(|| de::Error::custom("no rows"))?.into_parts();
        // Each column is a slice of the stream. Without a copy it would keep the whole stream alive, and be
        // counted at that size.
        let columns = columns.iter().map(|column| make_array(copy_array_data(&column.to_data())));
        batch_of(schema, columns.collect(), len).map_err(de::Error::custom)
    }
}

fn batch_of(schema: Arc<Schema>, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(len)))
}

/// All of the columns must have the same length.
impl Portable for Vec<ArrayRef> {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let fields = self.iter().map(|column| Field::new("", column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let len = self.first().map_or(0, |column| column.len());
        batch_of(schema, self.clone(), len).map_err(ser::Error::custom)?.serialize_to(to)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(RecordBatch::deserialize_from(from)?.into_parts().1)
    }
}

impl Portable for ArrayRef {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        vec![self.clone()].serialize_to(to)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::<Self>::deserialize_from(from)?.pop().ok_or_else(|| de::Error::custom("no column"))
    }
}

macro_rules! typed_arrays {
    ($($array:ty),*) => {$(
        impl Portable for $array {
            fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                (Arc::new(self.clone()) as ArrayRef).serialize_to(to)
            }

            fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let array = ArrayRef::deserialize_from(from)?;
                array.as_any().downcast_ref().cloned().ok_or_else(|| de::Error::custom("another type"))
            }
        }
    )*};
}
typed_arrays!(arrow::array::BinaryArray, arrow::array::Int64Array);

impl Portable for ScalarValue {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.to_array().map_err(ser::Error::custom)?.serialize_to(to)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let array = Some(ArrayRef::deserialize_from(from)?).filter(|array| !array.is_empty());
        Self::try_from_array(&array.ok_or_else(|| de::Error::custom("no value"))?, 0)
            .map_err(de::Error::custom)
    }
}

/// Values by the index of their column.
impl<T: Portable + Clone> Portable for Vec<(usize, T)> {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter().map(|(index, value)| (index, SerializedValue(value.clone()))))
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let values = Vec::<(usize, SerializedValue<T>)>::deserialize(from)?;
        Ok(values.into_iter().map(|(index, SerializedValue(value))| (index, value)).collect())
    }
}

impl Portable for crate::error::Error {
    fn serialize_to<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }

    fn deserialize_from<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(from).map(Self)
    }
}
