//! Gathers series, and has them written in Prometheus's text format.

use super::catalog::Family;
use crate::metrics::Latencies;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use std::collections::BTreeMap;

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Page(BTreeMap<&'static str, MetricFamily>);

impl Page {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// As is the convention, a counter is what has a name that ends in `_total`.
    pub fn add(&mut self, family: Family, labels: Labels<'_>, value: f64) {
        if family.name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            self.series(family, MetricType::COUNTER, labels).set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            self.series(family, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    /// With every `step`th of the bounds.
    pub fn add_histogram(&mut self, family: Family, labels: Labels<'_>, latencies: &Latencies, step: usize) {
        let buckets = latencies.cumulative().step_by(step).map(|(bound, count)| {
            let mut bucket = Bucket::default();
            // One division, so that the bound prints as its few digits.
            bucket.set_upper_bound(bound.as_micros() as f64 / 1e6);
            bucket.set_cumulative_count(count);
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(latencies.count());
        histogram.set_sample_sum(latencies.sum().as_secs_f64());
        self.series(family, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    pub fn into_text(self) -> String {
        let families = Vec::from_iter(self.0.into_values());
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
    }

    fn series(&mut self, family: Family, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let known = self.0.entry(family.name).or_insert_with(|| {
            let mut new = MetricFamily::default();
            new.set_name(family.name.into());
            new.set_help(family.help.into());
            new.set_field_type(kind);
            new
        });
        known.mut_metric().push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }
}
