//! Plans the launch of an upstream server: its program, its arguments and its jail.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Server, ServerId};
use ravenclaws_policy::paths::{Grant, GrantOrigin};
use ravenclaws_policy::profiles::{SYSTEM, ServerProfile};
use ravenclaws_protocol::Decision;
use ravenclaws_sys::paths;
use serde_json::json;

use super::chain::chained_process;
use super::container::container_process;
use super::{LaunchPlan, LauncherCommand, deny_server};
use crate::plan::homes::ProfileDataFile;
use crate::plan::jail_rules::{Installations, JailBuilder, PlannedProcess, ProgramInvocation};
use crate::plan::{JailOwner, Planner, git};

impl Planner {
    /// Plans the start of a server. `package_folder` is where its package has been installed, if
    /// we have installed one.
    pub fn server_launch(&self, server_id: ServerId, package_folder: Option<&Path>) -> LaunchPlan {
        let server = &self.config.servers[server_id];
        LaunchPlan::new(
            server_process(self, server_id, package_folder),
            json!({"server": server.name, "command": server.command, "args": server.args}),
        )
    }
}

fn server_process(
    planner: &Planner,
    server_id: ServerId,
    package_folder: Option<&Path>,
) -> Result<PlannedProcess, Decision> {
    let server = &planner.config.servers[server_id];
    let Some(program) = server.program() else {
        return Err(command_not_found(server));
    };

    if server.is_chained() {
        return chained_process(server, program, &planner.config, &planner.places);
    }
    if server.is_container() {
        return container_process(planner, server, program);
    }
    JailedServer::new(planner, server_id, program).build(package_folder)
}

fn command_not_found(server: &Server) -> Decision {
    let command = &server.command;
    let fix = if command.contains(' ') {
        "put the program alone in `command`, and the rest in `args`"
    } else {
        "install it, or give its full path"
    };
    let reason = format!("its command `{command}` was not found, or is not executable");
    deny_server(reason, fix)
}

/// The command line and the jail of a server, while they are being worked out.
struct JailedServer<'a> {
    planner: &'a Planner,
    server_id: ServerId,
    server: &'a Server,
    search_path: Vec<PathBuf>,
    jail: JailBuilder<'a>,
    program: PathBuf,
    args: Vec<String>,
    /// The script that the server runs, whose package or siblings it must be able to read.
    script: Option<PathBuf>,
}

impl<'a> JailedServer<'a> {
    fn new(planner: &'a Planner, server_id: ServerId, program: PathBuf) -> Self {
        let server = &planner.config.servers[server_id];
        let grants = &planner.servers[server_id].policy.paths.grants;
        let search_path = server.search_path();

        let owner = JailOwner::Server(server_id);
        let mut jail = JailBuilder::new(planner, owner, grants.clone(), &search_path);
        jail.is_lasting = true;
        jail.allow_persistent_home();
        jail.add_program(&program, &search_path);

        let mut argument_grants = grants.iter().skip(server.grants.len());
        let script = argument_grants.find(|grant| grant.path.is_file());
        Self {
            planner,
            server_id,
            server,
            search_path,
            jail,
            program,
            args: server.args.clone(),
            script: script.map(|grant| grant.path.clone()),
        }
    }

    fn build(mut self, package_folder: Option<&Path>) -> Result<PlannedProcess, Decision> {
        let planner = self.planner;
        let server = self.server;
        let plan = &planner.servers[self.server_id];

        if let Some(launcher) = LauncherCommand::parse(server)? {
            self.run_package_directly(&launcher, package_folder)?;
        }
        if let Some(script) = &self.script {
            let installations = Installations::new(&planner.places, &self.search_path);
            self.jail.allow_reading(installations.of_script(script));
        }
        if let Some(profile) = plan.profile {
            self.apply_profile(profile)?;
        }

        for (name, value) in &server.env {
            if name != "PATH" {
                self.jail.env.insert(name.clone(), value.clone());
            }
        }
        self.jail.network.hosts = plan.policy.hosts.clone();
        self.jail.listen_ports = server.listen_ports.clone();
        self.jail.allow_sockets(&server.sockets);
        self.jail.network.requests.rules = server.requests.clone();
        self.jail.add_secrets(&server.secrets);

        let invocation = ProgramInvocation::new(self.program, self.args, server.cwd.clone());
        self.jail.build(invocation)
    }

    /// Replaces a launcher such as `npx` with the program of the package that it would run.
    fn run_package_directly(
        &mut self,
        launcher: &LauncherCommand<'_>,
        package_folder: Option<&Path>,
    ) -> Result<(), Decision> {
        let package_program = if let Some(folder) = package_folder {
            self.script = None;
            launcher.program_in(folder)?
        } else {
            let Some(program) = launcher.preinstalled_program(self.server, self.planner) else {
                return Err(deny_server(
                    "its package has just been removed",
                    "try again",
                ));
            };
            self.script = Some(program.clone());
            program
        };

        self.args = launcher.args.into();
        // Where there is no Node, Bun runs the package's program itself.
        if self.program.ends_with("bunx")
            && paths::find_program("node", &self.search_path).is_none()
        {
            self.args.insert(0, package_program.display().to_string());
            self.program.set_file_name("bun");
        } else {
            self.program = package_program;
        }

        let installer = JailOwner::Installer(self.server_id);
        self.jail.grants.push(Grant {
            path: self.planner.private_folders(installer).cache,
            write: false,
            origin: GrantOrigin::Private,
        });
        Ok(())
    }

    fn apply_profile(&mut self, profile: &ServerProfile) -> Result<(), Decision> {
        // An option that the user has given takes the place of the profile's.
        let given: Vec<String> = self
            .args
            .iter()
            .map(|arg| option_name(arg).into())
            .collect();
        let is_given = |option: &str| given.iter().any(|name| name == option);

        let home = self.jail.private.home();
        for arg in &profile.add_args {
            if !is_given(option_name(arg)) {
                let arg = arg.replace("${home}", &home.to_string_lossy());
                self.args.push(arg);
            }
        }
        if let Some(option) = profile.browser_options.first()
            && !profile.browser_options.iter().any(|name| is_given(name))
        {
            self.add_browser(option)?;
        }
        if profile.uses_git {
            self.jail.allow_git_repositories();
            let hooks = git::user_hook_folders(&self.planner.places);
            self.jail.allow_reading(hooks);
        }
        if let Some(file) = ProfileDataFile::of(self.planner, self.server_id) {
            self.jail.set_path_variable(file.variable, &file.path());
        }
        Ok(())
    }

    /// Finds a browser, lets the jail read it, and names it to the server with `option`.
    fn add_browser(&mut self, option: &str) -> Result<(), Decision> {
        let browser = SYSTEM
            .browsers
            .iter()
            .find_map(|name| paths::find_program(name, &self.search_path));
        let Some(browser) = browser else {
            return Err(deny_server(
                "it needs a browser, and none is on PATH",
                "install one, as with `apt install chromium`, \
                 or name its folder in [toolchains] and the server's `toolchain`",
            ));
        };

        self.jail.add_installation(&browser, &self.search_path);
        self.args.push(format!("{option}={}", browser.display()));
        Ok(())
    }
}

/// `--name=value` without its value.
fn option_name(arg: &str) -> &str {
    arg.split('=').next().unwrap_or_default()
}
