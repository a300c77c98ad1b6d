//! The `blackhole` connector: a sink that discards its rows. The query still computes every column of them.

use futures::future::BoxFuture;

use super::{Connector, PublishMode, Sink, TableDeclaration};
use crate::config::OptionReader;
use crate::error::Result;
use crate::message::{Batch, SinkWriter};

pub(super) fn configure(_: &TableDeclaration, _: &mut OptionReader) -> Result<Connector> {
    Ok(Connector { sink: Some(Box::new(Blackhole)), ..Connector::default() })
}

struct Blackhole;

impl Sink for Blackhole {
    fn keeps_rows(&self) -> bool {
        false
    }

    fn prepare(&self, batch: &Batch) -> Result<Batch> {
        Ok(Batch::new(Vec::new(), batch.len))
    }

    fn writer(&self, _: PublishMode, _: Option<&str>) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _: Batch) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
