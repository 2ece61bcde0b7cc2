//! The arguments that give a node's settings, which several commands share.

use crate::config::{LoadError, Notice, Settings};
use std::path::PathBuf;

#[derive(Default, clap::Args)]
pub struct Node {
    /// The node's settings, in the format and under the names of Kafka's server.properties
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// A setting that beats the file's; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Node {
    /// Logs what is doubtful in the settings.
    pub fn load(&self) -> Result<Settings, LoadError> {
        let (settings, notices) = Settings::load(self.file.as_deref(), &self.overrides)?;
        for notice in notices {
            match notice {
                Notice::Ignored(_) => tracing::info!("{notice}"),
                _ => tracing::warn!("{notice}"),
            }
        }
        Ok(settings)
    }
}
