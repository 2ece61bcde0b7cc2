//! UpdateFeatures, versions 0 to 2. All of a request's updates are made, or none. No level can be lowered.

use super::controller::ask;
use super::error::{self, Failure};
use crate::api::Context;
use crate::controller::{FeatureUpdate, UpdateFeatures};
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use std::collections::BTreeSet;

pub(super) async fn handle(context: &Context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let (code, message) = error::to_wire(update(context, &request).await.as_ref().err());
    let results = request.feature_updates.into_iter().filter(|_| context.version < 2).map(|update| {
        let result = UpdatableFeatureResult::default().with_feature(update.feature);
        result.with_error_code(code).with_error_message(message.clone())
    });
    UpdateFeaturesResponse::default().with_results(results.collect()).with_error_code(code).with_error_message(message)
}

async fn update(context: &Context, request: &UpdateFeaturesRequest) -> Result<(), Failure> {
    let mut names = BTreeSet::new();
    let mut updates = Vec::new();
    for update in &request.feature_updates {
        if !names.insert(&update.feature) {
            return Err(Failure::Malformed("The request names a feature more than once."));
        }
        if !(1..=3).contains(&update.upgrade_type) {
            return Err(Failure::Malformed("An update is an upgrade, a safe downgrade or an unsafe one."));
        }
        updates.push(FeatureUpdate { name: update.feature.to_string(), level: update.max_version_level });
    }
    Ok(ask(context, UpdateFeatures { updates, validate_only: request.validate_only }).await??)
}
