use super::*;
use crate::config::CompactionConfig;

const NEVER: i64 = Survey::NEVER;
const DEFAULTS: CompactionConfig = CompactionConfig {
    delete_retention_ms: 0,
    lag_min_ms: 0,
    lag_max_ms: NEVER,
    dirty_ratio_min: 0.5,
    segment_bytes: 1000,
    segment_ms: 500,
};

/// Stretches of 10 offsets and 100 bytes, with these ages.
fn survey(config: CompactionConfig, dirty: std::ops::Range<i64>, ages: &[i64]) -> Survey {
    let mut survey = Survey::new(config, Offset(dirty.start)..Offset(dirty.end), NOW);
    for (start, age) in (0..).step_by(10).zip(ages) {
        survey.add(Offset(start)..Offset(start + 10), 100, NOW - age, NOW);
    }
    survey
}

fn now(end: i64, bytes: u64) -> Due {
    Due::Now { end: Offset(end), bytes }
}

#[test]
fn a_log_is_due_above_its_dirty_ratio_and_only_up_to_its_high_watermark() {
    assert_eq!(survey(DEFAULTS, 10..20, &[0, 0]).due(None), Due::At(NEVER));
    assert_eq!(survey(DEFAULTS, 10..25, &[0, 0, -5000, 0]).due(None), now(25, 200));
    assert_eq!(survey(DEFAULTS, 5..5, &[0]).due(None), Due::At(NEVER));
}

#[test]
fn nothing_from_the_first_young_stretch_on_counts() {
    let config = CompactionConfig { lag_min_ms: 100, ..DEFAULTS };
    assert_eq!(survey(config, 0..30, &[100, 60, 200]).due(None), now(10, 100));
    assert_eq!(survey(config, 10..30, &[100, 60, 200]).due(None), Due::At(NOW + 40));
}

#[test]
fn the_maximum_lag_and_old_tombstones_override_the_ratio() {
    let config = CompactionConfig { lag_max_ms: 100, ..DEFAULTS };
    assert_eq!(survey(config, 20..30, &[500, 70, 0]).due(None), Due::At(NOW + 30));
    assert_eq!(survey(config, 20..30, &[500, 100, 0]).due(None), now(30, 100));
    assert_eq!(survey(config, 10..10, &[500]).due(Some(NOW + 1)), Due::At(NOW + 1));
    assert_eq!(survey(config, 10..10, &[500]).due(Some(NOW)), now(10, 0));
}

#[test]
fn an_extent_ends_early_only_for_a_compaction() {
    let seal_at = |config, bytes| {
        survey(config, 10..20, &[0]).seal_at_ms(Unsealed { bytes, timestamp: NOW - 20, since_ms: NOW - 10 })
    };
    assert_eq!([100, 101, 1000].map(|bytes| seal_at(DEFAULTS, bytes)), [NEVER, NOW + 490, NOW]);
    assert_eq!(seal_at(CompactionConfig { lag_min_ms: 50, ..DEFAULTS }, 1000), NOW + 30);
    assert_eq!(seal_at(CompactionConfig { lag_min_ms: 50, lag_max_ms: 200, ..DEFAULTS }, 1), NOW + 130);
}
