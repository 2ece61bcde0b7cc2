//! Looks at each path of the settings, and opens the directories that have an identity.

use super::{Condition, Directories, Slot, unless_hung};
use crate::{
    config::Settings,
    runtime::fs::Survey,
    store::{
        directory::{Directory, DirectoryError, Memory},
        error::IoContext,
    },
};
use futures_util::{future::join_all, lock::Mutex};
use std::{
    cell::{Cell, OnceCell, RefCell},
    path::{Path, PathBuf},
    rc::Rc,
};

type Surveyed = (PathBuf, Result<Survey, DirectoryError>);

impl Directories {
    /// It changes no identity. It fails for a mistake in the settings, and if no data directory can be used.
    pub async fn open(settings: &Settings) -> Result<Rc<Self>, DirectoryError> {
        let (surveys, metadata_setting) = survey_all(settings).await?;
        let data_count = settings.log_dirs.len();
        let open = async |(number, (path, survey)): (usize, Surveyed)| {
            let device = survey.as_ref().ok().map(|survey| survey.device.clone());
            let opened = async { in_time(&path, Directory::open(&path, settings.node_id, &survey?.names)).await }.await;
            let (directory, failure) = match opened {
                Ok(directory) => (directory.map_or_else(OnceCell::new, OnceCell::from), None),
                Err(error) => (OnceCell::new(), Some(error)),
            };
            let (sibling, condition) = (OnceCell::new(), Cell::new(Condition::Online));
            (Rc::new(Slot { path, is_for_data: number < data_count, device, directory, sibling, condition }), failure)
        };
        let (slots, mut failures): (Vec<_>, Vec<_>) =
            join_all(surveys.into_iter().enumerate().map(open)).await.into_iter().unzip();
        if let Some(mistake) = failures.iter_mut().find_map(|failure| failure.take_if(|error| !error.is_fault())) {
            return Err(mistake);
        }
        let has_data = |(slot, failure): (&Rc<Slot>, &Option<_>)| {
            slot.is_for_data && (failure.is_some() || slot.directory().is_some_and(|it| it.memory().cluster.is_some()))
        };
        let directories = Self {
            node: settings.node_id,
            is_controller: settings.is_controller,
            metadata_setting,
            memory: Rc::new(RefCell::new(recall(&slots)?)),
            had_data: slots.iter().zip(&failures).any(has_data),
            slots,
            is_settled: Cell::new(false),
            settling: Mutex::new(()),
            last_failure: RefCell::default(),
            changed: Default::default(),
        };
        for (slot, failure) in directories.slots.iter().zip(failures) {
            failure.into_iter().for_each(|error| directories.fail(slot, error));
        }
        directories.last_failure.take().map_or_else(|| Ok(Rc::new(directories)), Err)
    }

    /// What `open` would hold against the paths, or against any one directory. It is safe beside a running node.
    pub async fn vet(settings: &Settings) -> Vec<DirectoryError> {
        let vet = async |(path, survey): Surveyed| {
            in_time(&path, Directory::vet(&path, settings.node_id, &survey?.names)).await
        };
        match survey_all(settings).await {
            Ok((surveys, _)) => {
                join_all(surveys.into_iter().map(vet)).await.into_iter().flat_map(Result::err).collect()
            }
            Err(mistake) => vec![mistake],
        }
    }
}

/// Those of `log.dirs`, then `metadata.log.dir` unless it is one of them. Also gives the place of that one.
async fn survey_all(settings: &Settings) -> Result<(Vec<Surveyed>, Option<usize>), DirectoryError> {
    let metadata_dir = settings.metadata_dir.as_ref().filter(|_| settings.is_controller);
    let survey = async |path: &PathBuf| {
        (path.clone(), in_time(path, async { Ok(Survey::of(path).await.during("read", path)?) }).await)
    };
    let mut surveys = join_all(settings.log_dirs.iter().chain(metadata_dir).map(survey)).await;
    let data_count = settings.log_dirs.len();
    check_apart(&surveys[..data_count])?;
    let metadata_setting =
        surveys.get(data_count).and_then(|own| surveys.iter().position(|it| real_path(it) == real_path(own)));
    surveys.truncate(metadata_setting.map_or(0, |at| at + 1).max(data_count));
    Ok((surveys, metadata_setting))
}

pub(super) async fn in_time<T>(
    path: &Path,
    work: impl Future<Output = Result<T, DirectoryError>>,
) -> Result<T, DirectoryError> {
    unless_hung(work).await.unwrap_or_else(|| Err(DirectoryError::Hung(path.into())))
}

fn real_path((path, survey): &Surveyed) -> &Path {
    survey.as_ref().map_or(path, |survey| &survey.real_path)
}

fn check_apart(surveys: &[Surveyed]) -> Result<(), DirectoryError> {
    for (number, outer) in surveys.iter().enumerate() {
        let mut others = surveys[..number].iter().chain(&surveys[number + 1..]);
        if let Some(inner) = others.find(|other| real_path(other).starts_with(real_path(outer))) {
            return Err(match real_path(inner) == real_path(outer) {
                true => DirectoryError::Twice(outer.0.clone(), inner.0.clone()),
                false => DirectoryError::Nested { inner: inner.0.clone(), outer: outer.0.clone() },
            });
        }
    }
    Ok(())
}

/// The newest of what the identities remember, if they can be one node's.
fn recall(slots: &[Rc<Slot>]) -> Result<Memory, DirectoryError> {
    let opened: Vec<_> = slots.iter().filter_map(|slot| Some((&slot.path, slot.directory()?))).collect();
    let mut all = Memory::default();
    for (number, &(path, directory)) in opened.iter().enumerate() {
        if let Some((twin, _)) = opened[..number].iter().find(|(_, other)| other.id() == directory.id()) {
            return Err(DirectoryError::Copied(twin.to_path_buf(), path.clone()));
        }
        let own = directory.memory();
        if let Some((found, wanted)) = own.cluster.zip(all.cluster).filter(|(found, wanted)| found != wanted) {
            return Err(DirectoryError::OtherCluster { dir: path.clone(), found, wanted });
        }
        let (cluster, term_floor) = (all.cluster.or(own.cluster), all.term_floor.max(own.term_floor));
        all = Memory { cluster, term_floor, ..if own.generation > all.generation { own } else { all } };
    }
    Ok(all)
}
