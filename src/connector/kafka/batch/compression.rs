//! The codecs that a batch's records are compressed with.

use std::io::{self, Read, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{DCtx, get_error_name};

/// The most bytes that one batch may decompress to.
const LIMIT: usize = 256 << 20;
/// Java's client writes Snappy in chunks after this mark and two version numbers. Others write it raw.
const JAVA_SNAPPY: &[u8] = b"\x82SNAPPY\0";

/// Each has the number that a batch's attributes give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::connector::kafka) enum KafkaCompression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl KafkaCompression {
    pub const ALL: [(&str, Self); 5] = [
        ("none", Self::None),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
    ];
}

/// Keeps what is costly to make for each batch.
#[derive(Default)]
pub(super) struct Compressor(Option<zstd::bulk::Compressor<'static>>);

impl Compressor {
    pub fn compress(&mut self, codec: KafkaCompression, records: &[u8]) -> io::Result<Vec<u8>> {
        match codec {
            KafkaCompression::None => Ok(records.to_vec()),
            KafkaCompression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(records)?;
                encoder.finish()
            }
            KafkaCompression::Snappy => Ok(snap::raw::Encoder::new().compress_vec(records)?),
            KafkaCompression::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(records)?;
                Ok(encoder.finish()?)
            }
            KafkaCompression::Zstd => self.0.get_or_insert_default().compress(records),
        }
    }
}

/// Decompresses one batch after another into the same memory.
#[derive(Default)]
pub(in crate::connector::kafka) struct Decompressor {
    records: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    pub(super) fn decompress<'a>(
        &'a mut self,
        codec: KafkaCompression,
        bytes: &'a [u8],
    ) -> io::Result<&'a [u8]> {
        self.records.clear();
        match codec {
            KafkaCompression::None => return Ok(bytes),
            KafkaCompression::Gzip => self.stream(flate2::bufread::MultiGzDecoder::new(bytes))?,
            KafkaCompression::Snappy => self.snappy(bytes)?,
            KafkaCompression::Lz4 => self.stream(FrameDecoder::new(bytes))?,
            KafkaCompression::Zstd => self.zstd(bytes)?,
        }
        Ok(&self.records)
    }

    fn stream(&mut self, decoder: impl Read) -> io::Result<()> {
        within_limit(decoder.take(LIMIT as u64 + 1).read_to_end(&mut self.records)?)
    }

    fn snappy(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(mut chunks) = bytes.strip_prefix(JAVA_SNAPPY) else { return self.snappy_chunk(bytes) };
        let _versions = chunks.try_get_u64()?;
        while !chunks.is_empty() {
            let length = chunks.try_get_u32()? as usize;
            self.snappy_chunk(chunks.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?)?;
        }
        Ok(())
    }

    fn snappy_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        let start = self.records.len();
        let end = start + snap::raw::decompress_len(chunk)?;
        within_limit(end)?;
        self.records.resize(end, 0);
        snap::raw::Decoder::new().decompress(chunk, &mut self.records[start..])?;
        Ok(())
    }

    /// Java's frames do not state their size. Decompressing in one call spares the copy that a stream
    /// makes, so the buffer grows until the records fit.
    fn zstd(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut room = (16 * bytes.len()).max(self.records.capacity()).clamp(1 << 16, LIMIT);
        loop {
            self.records.reserve_exact(room);
            match self.zstd.get_or_insert_with(DCtx::create).decompress(&mut self.records, bytes) {
                Ok(_) => return Ok(()),
                Err(code) if !get_error_name(code).contains("buffer is too small") => {
                    return Err(io::Error::other(get_error_name(code)));
                }
                Err(_) => {
                    within_limit(room + 1)?;
                    room = (4 * room).min(LIMIT);
                }
            }
        }
    }
}

fn within_limit(size: usize) -> io::Result<()> {
    (size <= LIMIT).then_some(()).ok_or_else(|| io::Error::other("they take more than 256 MB"))
}
