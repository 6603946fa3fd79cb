//! The commands that describe the tool. The doc comments here are the text of `--help`.

use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell
    pub shell: Shell,
}

#[derive(Args)]
pub struct ManArgs {
    /// The command whose page is printed [default: the page about the whole tool]
    #[arg(value_name = "COMMAND")]
    pub page: Option<String>,

    /// Write every page to this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "page")]
    pub dir: Option<PathBuf>,
}
