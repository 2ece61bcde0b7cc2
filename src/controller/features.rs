//! The voters' profiles, and the metadata level, which rises only when every broker and voter can follow.

use super::{Controller, Refusal};
use crate::metadata::{Image, LEVELS, METADATA_VERSION, Profile, Record};
use crate::types::BrokerId;
use rkyv::{Archive, Deserialize, Serialize};

/// What the active controller knows of the quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    /// Every voter. One that has not been heard keeps the profile that was last recorded.
    pub voters: Vec<(BrokerId, Option<Profile>)>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct FeatureUpdate {
    pub name: String,
    pub level: i16,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum FeatureError {
    #[error("The only feature is {METADATA_VERSION}; there is none named '{0}'.")]
    Unknown(String),
    #[error("{METADATA_VERSION} cannot fall from {current} to {asked}: the log may hold records of level {current}.")]
    Downgrade { current: i16, asked: i16 },
    #[error("Node {node} supports only levels {} to {} of {METADATA_VERSION}, not {asked}.", levels.0, levels.1)]
    Unsupported { node: BrokerId, levels: (i16, i16), asked: i16 },
    #[error("Voter {0} has not said which levels it supports. Start it, or remove it from the quorum.")]
    Unheard(BrokerId),
}

impl Controller {
    /// The first act of an active controller, repeated whenever it learns more. Records nothing that is known already.
    pub fn take_office(&mut self, defaults: Defaults) {
        let known = |(id, heard): (_, Option<_>)| (id, heard.or_else(|| *self.image.voters.get(&id)?));
        let mut voters: Vec<_> = defaults.voters.into_iter().map(known).collect();
        voters.sort_by_key(|(id, _)| *id);
        if !voters.iter().map(|(id, profile)| (id, profile)).eq(&self.image.voters) {
            self.record_policy(Record::SetVoters(voters));
        }
        self.choose_first_level();
    }

    /// A new cluster starts at the highest level that all its founders support, once it has heard them.
    pub(super) fn choose_first_level(&mut self) {
        if self.image.feature_level(METADATA_VERSION).is_none()
            && let Some(Some(level)) = profiles(&self.image).map(|(_, profile)| Some(profile?.feature_levels.1)).min()
        {
            self.record(Record::SetFeature { name: METADATA_VERSION.into(), level: level.min(LEVELS.1) });
        }
    }

    pub(super) fn update_features(&mut self, updates: &[FeatureUpdate]) -> Result<(), Refusal> {
        let current = self.image.metadata_level();
        for FeatureUpdate { name, level } in updates {
            match *level {
                // Level 0 is "off", which a feature that does not exist already is.
                0 if name != METADATA_VERSION => {}
                _ if name != METADATA_VERSION => Err(FeatureError::Unknown(name.clone()))?,
                asked if asked < current => Err(FeatureError::Downgrade { current, asked })?,
                asked => check_support(&self.image, asked)?,
            }
        }
        let asked = updates.iter().filter(|update| update.name == METADATA_VERSION).map(|update| update.level).max();
        if let Some(level) = asked.filter(|&level| Some(level) != self.image.feature_level(METADATA_VERSION)) {
            self.record(Record::SetFeature { name: METADATA_VERSION.into(), level });
        }
        Ok(())
    }
}

fn check_support(image: &Image, asked: i16) -> Result<(), FeatureError> {
    profiles(image).try_for_each(|(node, profile)| {
        let checked = profile.ok_or(FeatureError::Unheard(node))?.check_level(asked);
        checked.map_err(|error| FeatureError::Unsupported { node, levels: error.supported, asked })
    })
}

/// Those of every broker, fenced or not, and of every voter.
fn profiles(image: &Image) -> impl Iterator<Item = (BrokerId, Option<Profile>)> {
    let voters = image.voters.iter().filter(|(id, profile)| profile.is_some() || !image.brokers.contains_key(*id));
    let brokers = image.brokers.values().map(|broker| (broker.id, Some(broker.profile)));
    brokers.chain(voters.map(|(&id, &profile)| (id, profile)))
}
