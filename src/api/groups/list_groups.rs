//! ListGroups 0-5: the groups that this broker coordinates. If a partition that it leads cannot answer, the request fails.

use super::{error::Refusal, route, wire};
use crate::{
    api::Context,
    coordinator::{self, CoordinatorError},
    group::Listing,
};
use futures_util::future::try_join_all;
use kafka_protocol::{
    messages::{ListGroupsRequest, ListGroupsResponse, list_groups_response::ListedGroup},
    protocol::StrBytes,
};
use std::collections::BTreeSet;

const CLASSIC: &str = "classic";

pub(super) async fn handle(context: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let (states, types) = (Filter::new(&request.states_filter), Filter::new(&request.types_filter));
    match list(context).await {
        Ok(all) => {
            let wanted =
                all.iter().flatten().filter(|group| states.admits(group.phase.name()) && types.admits(CLASSIC));
            let groups = wanted.map(|group| {
                ListedGroup::default()
                    .with_group_id(wire::text(&group.id).into())
                    .with_protocol_type(wire::text(&group.protocol_type))
                    .with_group_state(group.phase.name().into())
                    .with_group_type(CLASSIC.into())
            });
            ListGroupsResponse::default().with_groups(groups.collect())
        }
        Err(refusal) => ListGroupsResponse::default().with_error_code(refusal.code()),
    }
}

async fn list(context: &Context) -> Result<Vec<Vec<Listing>>, Refusal> {
    let view = context.shard.view();
    let lists = coordinator::led_partitions(&view, context.settings().node_id).map(async |(key, _)| {
        let list = route::at_partition(context, Some(key), async |coordinator, key| {
            coordinator.run(key, |groups, _| groups.list().collect()).await
        });
        // Clients do not retry this code here, and the groups are another broker's to list by now.
        list.await.or_else(|error| if error == CoordinatorError::NotCoordinator { Ok(Vec::new()) } else { Err(error) })
    });
    Ok(try_join_all(lists).await?)
}

/// Names in any case. None at all admits everything.
struct Filter(BTreeSet<String>);

impl Filter {
    fn new(names: &[StrBytes]) -> Self {
        Self(names.iter().map(|name| name.trim().to_ascii_lowercase()).collect())
    }

    fn admits(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(&name.to_ascii_lowercase())
    }
}
