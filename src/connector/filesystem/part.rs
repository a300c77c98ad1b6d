//! One file of a sink, until it is published: a hidden file, or an upload that is yet to be completed.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, AsArray};

use super::cannot;
use super::commit::PendingFile;
use crate::error::Result;
use crate::message::ContainerWriter;
use crate::storage::{FileLocation, MultipartUpload, UploadReceipt, none_if_missing};

pub(super) struct PartFile {
    pub folder: FileLocation,
    name: String,
    packer: Option<Box<dyn ContainerWriter>>,
    upload: Option<MultipartUpload>,
    /// What came of writing its end.
    outcome: Option<Result<Option<UploadReceipt>>>,
    pub size: usize,
    pub created: Instant,
    pub written: Instant,
}

impl PartFile {
    pub fn new(folder: FileLocation, name: String, packer: Option<Box<dyn ContainerWriter>>) -> Self {
        let upload =
            folder.bucket.clone().map(|bucket| MultipartUpload::new(bucket, folder.path.join(&name)));
        let now = Instant::now();
        Self { folder, name, packer, upload, outcome: None, size: 0, created: now, written: now }
    }

    fn hidden(&self) -> PathBuf {
        self.folder.path.join(format!(".{}.inprogress", self.name))
    }

    /// The memory that it holds until its end is written.
    pub fn buffered_bytes(&self) -> usize {
        self.upload.as_ref().map_or(0, MultipartUpload::buffered_bytes)
    }

    pub fn add(&mut self, records: &ArrayRef) -> Result<()> {
        self.written = Instant::now();
        let Some(packer) = &mut self.packer else {
            let (records, ends) = (records.as_binary::<i32>(), records.as_binary::<i32>().offsets());
            return self.append(&records.value_data()[ends[0] as usize..ends[records.len()] as usize]);
        };
        let bytes = packer.add(records)?;
        if bytes.is_empty() { Ok(()) } else { self.append(&bytes) }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(upload) = &mut self.upload {
            upload.write(bytes).map_err(self.folder.join(&self.name).io_error("write"))?;
        } else {
            let (path, new) = (self.hidden(), self.size == 0);
            if new {
                self.folder.make_folder().map_err(self.folder.io_error("make the folder"))?;
            }
            // A file that has vanished must not be made again, without its rows.
            let file = OpenOptions::new().append(true).create(new).open(&path);
            file.and_then(|mut file| file.write_all(bytes)).map_err(cannot("write", &path))?;
        }
        self.size += bytes.len();
        Ok(())
    }

    fn end(&mut self) -> Result<Option<UploadReceipt>> {
        if let Some(packer) = self.packer.take() {
            self.append(&packer.finish()?)?;
        }
        let file = self.folder.join(&self.name);
        self.upload.as_mut().map(MultipartUpload::close).transpose().map_err(file.io_error("write"))
    }

    /// Writes the file's end. If that has failed once, the file is never complete.
    pub fn complete(&mut self) -> Result<PendingFile> {
        let outcome = self.outcome.take().unwrap_or_else(|| self.end());
        let upload = self.outcome.insert(outcome).clone()?;
        let path = if upload.is_some() { self.folder.path.join(&self.name) } else { self.hidden() };
        Ok(PendingFile { path, size: self.size as u64, upload })
    }

    pub fn publish(&mut self) -> Result<()> {
        let (PendingFile { path, size, upload }, file) = (self.complete()?, self.folder.join(&self.name));
        let outcome = match file.bucket.as_ref().zip(upload) {
            Some((bucket, upload)) => bucket.complete(&path, &upload, size),
            None => fs::rename(path, &file.path),
        };
        outcome.map_err(file.io_error("publish"))
    }

    pub fn discard(&self) -> io::Result<()> {
        self.upload
            .as_ref()
            .map_or_else(|| none_if_missing(fs::remove_file(self.hidden())).map(drop), MultipartUpload::abort)
    }
}
