//! What a request's resource type and name refer to.

use super::error::Failure;
use crate::controller::{ConfigResource, Refusal, check_topic_name};
use crate::types::BrokerId;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
/// Broker loggers, client metrics and groups, which have settings in Kafka and none here.
pub(super) const WITHOUT_SETTINGS: [i8; 3] = [8, 16, 32];

/// A broker answers only for itself, since the others' files are unknown to it.
pub(super) fn parse(kind: i8, name: &str, own_id: BrokerId) -> Result<ConfigResource, Failure> {
    match (kind, name) {
        (TOPIC, _) => {
            check_topic_name(name).map_err(Refusal::from)?;
            Ok(ConfigResource::Topic(name.into()))
        }
        (BROKER, "") => Ok(ConfigResource::Cluster),
        (BROKER, _) if name == own_id.to_string() => Ok(ConfigResource::Broker(own_id)),
        (BROKER, _) => Err(Failure::OtherBroker(own_id)),
        _ => Err(Failure::ResourceType(kind)),
    }
}
