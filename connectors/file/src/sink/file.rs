//! One output file on its way to the storage.

use arrow::array::RecordBatch;
use rillway_connector::Result;
use rillway_formats::{Encoder, WriteFormat};
use rillway_storage::{Folder, Upload};

/// Encoded bytes are passed on in pieces of this size. A smaller file takes one write.
const FLUSH_BYTES: usize = 1 << 20;

pub(super) struct OpenFile {
    folder: Folder,
    name: String,
    encoder: Encoder,
    encoded: Vec<u8>,
    upload: Option<Box<dyn Upload>>,
    uploaded: u64,
}

impl OpenFile {
    pub(super) fn new(folder: &Folder, name: String, format: &WriteFormat) -> Result<Self> {
        Ok(Self {
            folder: folder.clone(),
            name,
            encoder: format.encoder()?,
            encoded: Vec::new(),
            upload: None,
            uploaded: 0,
        })
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.encoded.len() + self.encoder.buffered_bytes()
    }

    /// About how large the file would be if it ended here.
    pub(super) fn size(&self) -> u64 {
        self.uploaded + self.buffered_bytes() as u64
    }

    pub(super) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch, &mut self.encoded)?;
        if self.encoded.len() >= FLUSH_BYTES {
            let upload = match &mut self.upload {
                Some(upload) => upload,
                none => none.insert(self.folder.upload(&self.name).await?),
            };
            self.uploaded += self.encoded.len() as u64;
            upload.write(std::mem::take(&mut self.encoded).into()).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.encoder.finish(&mut self.encoded)?;
        let Some(mut upload) = self.upload else { return Ok(self.folder.put(&self.name, self.encoded.into()).await?) };
        upload.write(self.encoded.into()).await?;
        Ok(upload.finish().await?)
    }
}
