//! Changing client quotas.

use super::*;
use crate::controller::quotas::QUOTA_ENTITIES_MAX;
use crate::metadata::{EntityName, QuotaEntity, QuotaKey, QuotaValue, check_readable};

fn change(user: usize, rate: Option<f64>) -> QuotaChange {
    let entity = QuotaEntity { user: Some(EntityName::Named(user.to_string())), ..QuotaEntity::default() };
    QuotaChange { entity, edit: vec![(QuotaKey::ProducedBytes, rate.map(QuotaValue::new))] }
}

fn alter(controller: &mut Controller, changes: Vec<QuotaChange>) -> Outcomes {
    ask(controller, AlterQuotas { changes, validate_only: false })
}

#[test]
fn only_a_change_is_recorded_and_only_at_a_level_that_every_node_reads() {
    let mut old = cluster_of([Registration { feature_levels: (1, 2), ..registration(1) }]);
    assert_eq!(alter(&mut old, vec![change(1, Some(5.0))]), [Err(Refusal::QuotasNeedUpgrade)]);

    let mut controller = Controller::new(cluster(1).image);
    alter(&mut controller, vec![change(1, Some(5.0)), change(1, Some(5.0)), change(2, None)]);
    assert_eq!(controller.records().len(), 1);
    assert!(check_readable(controller.records(), (1, 2)).is_err());
}

#[test]
fn at_the_limit_an_entity_must_go_before_another_comes() {
    let (mut controller, extra) = (cluster(1), QUOTA_ENTITIES_MAX);
    controller.alter_quotas((0..extra).map(|user| change(user, Some(1.0))).collect());
    let changes = vec![change(extra, Some(1.0)), change(0, Some(2.0)), change(0, None), change(extra, Some(1.0))];
    assert_eq!(alter(&mut controller, changes), [Err(Refusal::TooManyQuotas), Ok(()), Ok(()), Ok(())]);
}
