//! A worker's side of a job. It runs the worker's share of the tasks, obeys the coordinator's control
//! messages, and relays the tasks' checkpoint acknowledgements.

use futures::Stream;
use tokio::task::block_in_place;

use super::checkpoint_channel::{CheckpointChannel, CheckpointChannels};
use super::job::PlannedJob;
use super::job_master::next_control_message;
use super::placement::{COORDINATOR, ControlMessage, Placement};
use super::start::InitialState;
use super::task_builder::TaskBuilder;
use crate::error::{Error, Result};

/// Runs until the worker's sinks have committed on the coordinator's `Publish`, or until something fails. If
/// the job ends in any other way, the caller drops this future. Once all output buffers exist, it calls
/// `listen` to get the control messages of the other processes.
pub(crate) async fn run_worker<S>(
    job: &PlannedJob,
    placement: &Placement,
    start: InitialState,
    listen: impl FnOnce() -> S,
) -> Result<()>
where
    S: Stream<Item = Result<ControlMessage>> + Unpin,
{
    let mut checkpoint_channels = CheckpointChannels::default();
    let checkpoint_channel =
        if start.job.is_some() { checkpoint_channels.channel() } else { CheckpointChannel::default() };
    let mut task_builder = TaskBuilder::new(job, placement, start, checkpoint_channel, None);
    let flow_control = task_builder.flow_control.clone();
    let mut task_set = block_in_place(|| {
        task_builder.find_splits()?;
        task_builder.spawn()
    })?;
    let (mut control_messages, mut has_written) = (listen(), false);
    loop {
        if !has_written && task_set.has_written() {
            has_written = true;
            placement.send_control(COORDINATOR, &ControlMessage::Written);
        }
        tokio::select! {
            ended = task_set.next() => ended?,
            Some(ack) = checkpoint_channels.acks.recv() => placement.send_control(COORDINATOR, &ControlMessage::CheckpointAck(ack)),
            control_message = next_control_message(&mut control_messages) => match control_message? {
                ControlMessage::Released { split, sequence, watermark } => flow_control.released(split, sequence, watermark),
                ControlMessage::SlowestWatermark { worker, group, slowest } => flow_control.on_remote_watermark(worker, group, slowest),
                ControlMessage::Trigger(barrier) => _ = checkpoint_channels.triggers.send_replace(barrier),
                ControlMessage::Stop => task_set.stop_sinks(),
                ControlMessage::Publish => return task_set.end(true).await,
                _ => return Err(Error::internal("a note is not for a worker")),
            },
        }
    }
}
