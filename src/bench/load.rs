//! One run from its first send to its report: starts the producers and consumers, tells of their progress, and decides
//! when what has not arrived is lost.

use super::{BenchError, Listener, Plan, Progress, Report, consumer::Consumer, producer::Producer, shared::Shared};
use crate::{runtime, types::Offset};
use futures_util::{
    StreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};
use std::{future::pending, pin::pin, rc::Rc, time::Duration};

const TICK: Duration = Duration::from_secs(1);
const DRAIN_POLL: Duration = Duration::from_millis(5);

/// Ends when every record is accounted for. Dropping it stops the load.
pub async fn drive(shared: &Rc<Shared>, plan: &Plan, starts: &[Offset], progress: &Listener) -> Result<(), BenchError> {
    let workload = shared.workload;
    let mut consumers: FuturesUnordered<_> = (0..workload.readers)
        .flat_map(|reader| (0..workload.consumers).map(move |index| (reader, index)))
        .map(|(reader, index)| runtime::spawn(Consumer::new(shared.clone(), reader, index, starts).run()))
        .collect();
    let mut producers: FuturesUnordered<_> =
        (0..workload.producers).map(|index| runtime::spawn(Producer::new(shared.clone(), index).run())).collect();

    let produced = async {
        while let Some(result) = producers.next().await {
            result.map_err(BenchError::producing)?;
        }
        Ok(())
    };
    let finished = pin!(async {
        match select(pin!(announce(shared, plan, progress)), pin!(produced)).await {
            Either::Left(((), produced)) => produced.await?,
            Either::Right((Err(error), _)) => return Err(error),
            Either::Right(_) if shared.has_sent_all() => progress(Progress::Draining),
            Either::Right((_, announced)) => announced.await,
        }
        drain(shared, plan.timeout).await;
        Ok(())
    });
    let failed = pin!(async {
        match consumers.next().await {
            Some(error) => Err(BenchError::consuming(error)),
            None => pending().await,
        }
    });
    let _ticks = runtime::spawn(tick(shared.clone(), progress.clone()));
    select(finished, failed).await.factor_first().0
}

/// Waits for the consumers. What is still missing when the brokers have answered for `timeout` without bringing any of
/// it is lost. Time spent reconnecting does not count: a consumer that cannot reconnect fails by itself.
async fn drain(shared: &Shared, timeout: Duration) {
    let (mut backlog, mut quiet) = (shared.ledger.borrow().backlog(), Duration::ZERO);
    while backlog > 0 && quiet < timeout {
        let before = runtime::now();
        runtime::sleep(DRAIN_POLL).await;
        let left = shared.ledger.borrow().backlog();
        if left < backlog {
            (backlog, quiet) = (left, Duration::ZERO);
        } else if shared.consumers_connecting.get() == 0 {
            quiet += before.elapsed();
        }
    }
    shared.ledger.borrow_mut().give_up();
}

async fn announce(shared: &Shared, plan: &Plan, progress: &Listener) {
    if !plan.warmup.is_zero() {
        progress(Progress::WarmingUp(plan.warmup));
        runtime::sleep_until(shared.start + plan.warmup).await;
    }
    progress(Progress::Measuring(plan.duration));
    runtime::sleep_until(shared.start + shared.end).await;
    progress(Progress::Draining);
}

async fn tick(shared: Rc<Shared>, progress: Listener) {
    let record_bytes = shared.workload.record_bytes();
    let mut last = Duration::ZERO;
    loop {
        runtime::sleep_until(shared.start + Duration::from_secs(last.as_secs()) + TICK).await;
        let elapsed = shared.now();
        let acknowledged = shared.acknowledged.borrow_mut().take_recent(record_bytes, elapsed - last);
        let delivered = shared.delivered.borrow_mut().take_recent(record_bytes, elapsed - last);
        let delivered = (shared.workload.consumers > 0).then_some(delivered);
        progress(Progress::Tick { elapsed, acknowledged, delivered, trouble: shared.trouble.take() });
        last = elapsed;
    }
}

pub fn report(shared: &Shared, error: Option<BenchError>) -> Report {
    let (mut acknowledged, mut delivered) = (shared.acknowledged.borrow_mut(), shared.delivered.borrow_mut());
    let now = shared.now();
    acknowledged.close(now);
    delivered.close(now);
    let (workload, faults) = (shared.workload, shared.ledger.borrow().faults().clone());
    let checked = workload.consumers > 0;
    Report {
        passed: error.is_none() && faults.is_empty(),
        error: error.map(|error| error.to_string()),
        topic: shared.topic.name.to_string(),
        workload,
        measured_seconds: acknowledged.measured_for().as_secs_f64(),
        compression_ratio: shared.payloads.compression_ratio(),
        acknowledged: acknowledged.measured(workload.record_bytes()),
        delivered: checked.then(|| delivered.measured(workload.record_bytes())),
        records_sent: shared.records_sent.get(),
        records_unsent: shared.records_unsent.get(),
        retries: shared.retries.get(),
        faults: checked.then_some(faults),
    }
}
