//! `connector completions` and `connector man`, which are both made from the command line's definition.

use std::{fs, path::Path};

use clap::CommandFactory;
use clap_mangen::Man;
use connector_base::{Error, ErrorKind};

use crate::{
    command_line::{Cli, CompletionsArgs, ManArgs},
    failure::{Failure, usage},
    terminal,
};

pub fn completions(args: &CompletionsArgs) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "connector", &mut script);
    Ok(terminal::print(&String::from_utf8_lossy(&script))?)
}

pub fn man(args: &ManArgs) -> Result<(), Failure> {
    if let Some(folder) = &args.dir {
        return write_pages(folder);
    }
    let mut tool = Cli::command().disable_help_subcommand(true);
    // This gives each command its full name and the global options.
    tool.build();
    let command = match &args.page {
        None => &tool,
        Some(name) => match tool.find_subcommand(name) {
            Some(command) => command,
            None => return usage("there is no such command; `connector --help` lists them"),
        },
    };
    let mut page = Vec::new();
    let rendered = Man::new(command.clone()).render(&mut page);
    rendered.map_err(Error::from)?;
    Ok(terminal::print(&String::from_utf8_lossy(&page))?)
}

fn write_pages(folder: &Path) -> Result<(), Failure> {
    let written =
        fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map_err(|cause| {
        let message = format!("can't write to {}", folder.display());
        Failure::Run(Error::new(ErrorKind::Io, message).with_source(cause))
    })
}
