//! DeleteGroups 0-3. Only a group without members can be deleted; its offsets go with it.

use super::{error, route, wire};
use crate::api::Context;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, delete_groups_response::DeletableGroupResult,
};

pub(super) async fn handle(context: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = wire::once(request.groups_names, |id| id);
    let questions = ids.iter().map(|id| (wire::name(id), ()));
    let answers = route::ask_each(context, questions, |groups, id, (), turn| groups.delete(id, turn)).await;
    let results = ids.into_iter().zip(answers).map(|(id, answer)| {
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_message(answer.as_ref().err().map(|refusal| refusal.to_string().into()))
            .with_error_code(error::code(answer))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
