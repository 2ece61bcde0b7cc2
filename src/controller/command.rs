//! What a broker can ask of the active controller. These types cross the network.

use super::{
    ConfigChange, Controller, ElectionKind, FeatureUpdate, Growth, InSyncChange, Move, NewTopic, QuotaChange, Refusal,
    SwitchPlace, TopicOutcomes, TopicRef, TopicSummary,
};
use crate::types::BrokerId;
use rkyv::{Archive, Deserialize, Serialize};
use std::ops::Range;

/// A command together with the type of its answer.
pub trait Ask: Into<Command> {
    type Answer;

    /// `None` if the reply belongs to another kind of command.
    fn answer(reply: Reply) -> Option<Self::Answer>;
}

macro_rules! commands {
    ($($(#[$doc:meta])* $name:ident $body:tt -> $answer:ty;)*) => {
        $(
            commands!(@struct $(#[$doc])* $name $body);

            impl From<$name> for Command {
                fn from(ask: $name) -> Self {
                    Self::$name(ask)
                }
            }

            impl Ask for $name {
                type Answer = $answer;

                fn answer(reply: Reply) -> Option<$answer> {
                    if let Reply::$name(answer) = reply { Some(answer) } else { None }
                }
            }
        )*

        #[derive(Clone, Debug, Archive, Serialize, Deserialize)]
        pub enum Command {
            $($name($name),)*
        }

        #[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
        pub enum Reply {
            $($name($answer),)*
        }
    };
    (@struct $(#[$doc:meta])* $name:ident { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Archive, Serialize, Deserialize)]
        pub struct $name { $($fields)* }
    };
    (@struct $(#[$doc:meta])* $name:ident ()) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Archive, Serialize, Deserialize)]
        pub struct $name;
    };
    (@struct $(#[$doc:meta])* $name:ident ($field:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Archive, Serialize, Deserialize)]
        pub struct $name(pub $field);
    };
}

/// One for each item of the command, in order.
pub type Outcomes<T = ()> = Vec<Result<T, Refusal>>;

commands! {
    /// Changes nothing. Once it is answered, the broker's image holds every change that was made before it.
    CatchUp() -> ();
    CreateTopics { pub topics: Vec<NewTopic>, pub validate_only: bool } -> Outcomes<TopicSummary>;
    GrowTopics { pub growths: Vec<Growth>, pub validate_only: bool } -> Outcomes;
    DeleteTopics(Vec<TopicRef>) -> Outcomes<TopicSummary>;
    AlterConfigs { pub changes: Vec<ConfigChange>, pub validate_only: bool } -> Outcomes;
    Reassign { pub moves: Vec<Move>, pub may_change_factor: bool } -> Outcomes;
    /// With no list, it covers every partition, and reports only those that needed an election.
    ElectLeaders { pub kind: ElectionKind, pub partitions: Option<Vec<(String, Vec<i32>)>> } -> Vec<TopicOutcomes>;
    UnregisterBroker(BrokerId) -> Result<(), Refusal>;
    /// All updates are made, or none.
    UpdateFeatures { pub updates: Vec<FeatureUpdate>, pub validate_only: bool } -> Result<(), Refusal>;
    /// The leader learns each outcome from its image.
    ChangeInSync(Vec<InSyncChange>) -> ();
    /// A switch that has been made already succeeds again. One that is refused has not been made.
    SwitchPlaces(Vec<SwitchPlace>) -> Outcomes;
    ReserveProducerIds() -> Range<i64>;
    AlterQuotas { pub changes: Vec<QuotaChange>, pub validate_only: bool } -> Outcomes;
}

impl Controller {
    /// `random` supplies the bits of new topics' ids.
    pub fn decide(&mut self, command: Command, random: impl FnMut() -> u128) -> Reply {
        match command {
            Command::CatchUp(CatchUp) => Reply::CatchUp(()),
            Command::CreateTopics(CreateTopics { topics, validate_only }) => {
                let created = self.unless_validating(validate_only, |this| this.create_topics(topics, random));
                Reply::CreateTopics(created.into_iter().map(|topic| topic.map(TopicSummary::from)).collect())
            }
            Command::GrowTopics(GrowTopics { growths, validate_only }) => {
                Reply::GrowTopics(self.unless_validating(validate_only, |this| this.grow_topics(growths)))
            }
            Command::DeleteTopics(DeleteTopics(topics)) => {
                Reply::DeleteTopics(topics.iter().map(|topic| Ok(self.delete_topic(topic)?.into())).collect())
            }
            Command::AlterConfigs(AlterConfigs { changes, validate_only }) => {
                Reply::AlterConfigs(self.unless_validating(validate_only, |this| this.alter_configs(&changes)))
            }
            Command::Reassign(Reassign { moves, may_change_factor }) => {
                Reply::Reassign(self.reassign(&moves, may_change_factor))
            }
            Command::ElectLeaders(ElectLeaders { kind, partitions }) => {
                Reply::ElectLeaders(self.elect_leaders(kind, partitions))
            }
            Command::UnregisterBroker(UnregisterBroker(id)) => Reply::UnregisterBroker(self.unregister_broker(id)),
            Command::UpdateFeatures(UpdateFeatures { updates, validate_only }) => {
                Reply::UpdateFeatures(self.unless_validating(validate_only, |this| this.update_features(&updates)))
            }
            Command::ChangeInSync(ChangeInSync(changes)) => {
                self.change_in_sync(&changes);
                Reply::ChangeInSync(())
            }
            Command::SwitchPlaces(SwitchPlaces(switches)) => Reply::SwitchPlaces(self.switch_places(&switches)),
            Command::ReserveProducerIds(ReserveProducerIds) => Reply::ReserveProducerIds(self.reserve_producer_ids()),
            Command::AlterQuotas(AlterQuotas { changes, validate_only }) => {
                Reply::AlterQuotas(self.unless_validating(validate_only, |this| this.alter_quotas(changes)))
            }
        }
    }
}
