//! Batches against the `kafka-protocol` crate's own encoder and decoder, and against damage.

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A timestamp, a key, a value, and the value of the one header `h` if there is one.
type Message = (i64, Option<Vec<u8>>, Option<Vec<u8>>, Option<Option<Vec<u8>>>);

fn messages() -> impl Strategy<Value = Vec<Message>> {
    let bytes = || proptest::option::of(vec(0..4u8, 0..200));
    vec((0..1i64 << 30, bytes(), bytes(), proptest::option::of(bytes())), 1..40)
}

/// Sealed batches.
fn write(messages: &[Message], codec: KafkaCompression, limit: usize) -> Vec<Vec<u8>> {
    let mut writer = BatchWriter::new(codec, limit, 0);
    for (timestamp, key, value, header) in messages {
        let mut headers = Vec::new();
        put_varint(&mut headers, header.is_some().into());
        header.iter().for_each(|value| put_header(&mut headers, "h", value.as_deref()));
        let record = KafkaRecord {
            timestamp: *timestamp,
            key: key.as_deref(),
            value: value.as_deref(),
            headers: &headers,
        };
        writer.push(7, record).unwrap();
    }
    let mut written =
        Vec::from_iter(batches(&writer.finish().unwrap()).map(|batch| batch.unwrap().bytes().to_vec()));
    written
        .iter_mut()
        .for_each(|batch| seal(batch, Some(ProducerId { id: 5, epoch: 1, is_transactional: true }), 0));
    written
}

fn read(bytes: &[u8], checks_crc: bool) -> Result<Vec<Message>> {
    let (mut messages, mut decompressor) = (Vec::new(), Decompressor::default());
    let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    for batch in batches(bytes) {
        let batch = batch?;
        checks_crc.then(|| batch.check_crc()).transpose()?;
        batch.for_each_record(&mut decompressor, |_, record| {
            let header = record.parse_headers().ok_or_else(|| batch.damaged("headers"))?.pop();
            messages.push((
                record.timestamp,
                owned(record.key),
                owned(record.value),
                header.map(|(_, value)| owned(value)),
            ));
            Ok(())
        })?;
    }
    Ok(messages)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_in_each_codec_and_up_to_any_cut(
        messages in messages(), codec in 0..5usize, limit in 0..3000usize, cut: proptest::sample::Index,
    ) {
        let written = write(&messages, KafkaCompression::ALL[codec].1, limit);
        let bytes = written.concat();
        prop_assert_eq!(&read(&bytes, true)?, &messages);
        let whole = written.iter().scan(0, |end, batch| { *end += batch.len(); Some((*end, RecordBatch(batch).count())) });
        let cut = cut.index(bytes.len());
        let count = whole.take_while(|(end, _)| *end <= cut).map(|(_, count)| count).sum();
        prop_assert_eq!(&read(&bytes[..cut], true)?, &messages[..count]);
        prop_assert!(codec > 0 || written.iter().all(|batch| batch.len() <= limit || RecordBatch(batch).count() == 1));
    }

    #[test]
    fn another_implementation_reads_and_writes_the_same(messages in messages()) {
        let ours = write(&messages, KafkaCompression::None, usize::MAX).concat();
        let records = RecordBatchDecoder::decode(&mut Bytes::from(ours)).unwrap().records;
        prop_assert!((0..).zip(&records).all(|(index, record)| record.offset == index && record.transactional && record.producer_id == 5));
        let mut theirs = BytesMut::new();
        RecordBatchEncoder::encode(&mut theirs, &records, &RecordEncodeOptions { version: 2, compression: Compression::None }).unwrap();
        prop_assert_eq!(read(&theirs, true)?, messages);
    }

    #[test]
    fn damage_never_gives_other_messages_or_a_panic(
        messages in messages(), codec in 0..5usize, damage in vec((any::<proptest::sample::Index>(), 1..=255u8), 1..4),
    ) {
        let mut bytes = write(&messages, KafkaCompression::ALL[codec].1, 500).concat();
        for (at, bits) in damage {
            *at.get_mut(&mut bytes) ^= bits;
        }
        _ = read(&bytes, false);
        // A length that has grown makes the rest look cut short.
        match read(&bytes, true) {
            Ok(found) => prop_assert!(messages.starts_with(&found)),
            Err(error) => prop_assert!(error.to_string().starts_with("offset "), "{error}"),
        }
    }
}

#[test]
fn records_that_decompress_to_many_times_their_size_are_read() {
    let messages = [(1, None, Some(vec![0; 3 << 20]), None)];
    for (_, codec) in KafkaCompression::ALL {
        assert!(read(&write(&messages, codec, 0).concat(), true).unwrap() == messages);
    }
}
