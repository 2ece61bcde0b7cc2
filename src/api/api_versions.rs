//! ApiVersions, 0 to 5.
//!
//! Departures: none of Kafka's features is listed, so clients keep to the classic group protocol.

use super::Context;
use crate::metadata::{METADATA_VERSION, Profile};
use crate::protocol::{self, ProtocolError};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, ApiVersionsResponse,
        api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey},
    },
};
use std::ops::RangeInclusive;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=5;

pub(super) async fn handle(context: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(error) = check(context, &request) {
        return ApiVersionsResponse::default().with_error_code(error.code());
    }
    let mut apis: Vec<_> = super::table().map(|api| row(api.key, &api.versions)).collect();
    apis.sort_by_key(|api| api.api_key);
    let response = ApiVersionsResponse::default().with_api_keys(apis);
    if context.version >= 3 { with_features(context, response) } else { response }
}

fn with_features(context: &Context, mut response: ApiVersionsResponse) -> ApiVersionsResponse {
    let (lowest, highest) = Profile::of(context.settings()).feature_levels;
    let supported = SupportedFeatureKey::default().with_name(METADATA_VERSION.into());
    response.supported_features.push(supported.with_min_version(lowest).with_max_version(highest));
    if let Some(level) = context.image().feature_level(METADATA_VERSION) {
        let finalized = FinalizedFeatureKey::default().with_name(METADATA_VERSION.into());
        response.finalized_features.push(finalized.with_min_version_level(level).with_max_version_level(level));
        // The level only rises, so it can serve as its own epoch.
        response.finalized_features_epoch = level.into();
    }
    response
}

fn check(context: &Context, request: &ApiVersionsRequest) -> Result<(), ResponseError> {
    let is_word = |text: &str| {
        let edge = |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphanumeric());
        edge(text.chars().next())
            && edge(text.chars().last())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    if context.version >= 3 && !(is_word(&request.client_software_name) && is_word(&request.client_software_version)) {
        return Err(ResponseError::InvalidRequest);
    }
    // The client names the node that it means to reach, or names nothing (KIP-1242).
    match (&request.cluster_id, request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if **cluster == context.image().cluster_id.to_string() && node == context.settings().node_id.0 =>
        {
            Ok(())
        }
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

/// The answer to a version from the future, in the one layout that every client can read.
pub(super) fn unsupported(correlation_id: i32) -> Result<Vec<u8>, ProtocolError> {
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![row(ApiKey::ApiVersions as i16, &VERSIONS)]);
    let mut frame = Vec::new();
    protocol::encode_response(&mut frame, correlation_id, 0, &response).map(|()| frame)
}

fn row(key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion::default().with_api_key(key).with_min_version(*versions.start()).with_max_version(*versions.end())
}
