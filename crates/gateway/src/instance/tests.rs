//! Nothing that is remembered of one principal serves another. These tests go straight to the gate,
//! where one run can have several principals.

use std::fs;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use ravenclaws_config::{Options, UserDirs};
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::{
    Call, Caller, ClientChannel, NO_SESSION, Peer, Principal, Question, Raw, Reply,
};
use ravenclaws_store::{StateFolder, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Environment, Instance};
use crate::approval::{APPROVAL_FORM_KEY, ApprovalAnswer, ApprovalScope, Approvals, Via};
use crate::upstream::{ClientOffer, Clients};

struct SilentChannel;

impl ClientChannel for SilentChannel {
    fn notify(&self, _: &str, _: &Raw) -> bool {
        false
    }

    fn ask(&self, _: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        Box::pin(async { Vec::new() })
    }
}

/// A running instance whose workdir holds one file.
struct Project {
    folder: TempDir,
    instance: Instance,
}

impl Project {
    async fn new(config: &str) -> Self {
        Self::start(config, Options::default()).await
    }

    async fn requiring_approval(config: &str) -> Self {
        let options = Options {
            require_approval: true,
            ..Options::default()
        };
        Self::start(config, options).await
    }

    async fn start(config: &str, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("work")).unwrap();
        fs::write(root.join("work/file"), "old").unwrap();
        fs::write(root.join("config"), config).unwrap();

        let dirs = UserDirs {
            home: root.join("home"),
            current: root.join("work"),
            state: root.join("state"),
            cache: root.join("cache"),
            user_config: root.join("none"),
        };
        let options = Options {
            configs: vec![root.join("config")],
            workdir: Some(root.join("work")),
            ..options
        };
        let environment = Environment::new(options, dirs).unwrap();
        let clients = Clients::new(Some(ClientOffer::nothing()));
        let instance = Instance::start(environment, clients).await.unwrap();
        Self { folder, instance }
    }

    /// Reads the file as a stateless client that can show forms.
    async fn read(&self, principal: &str, params: Option<Value>) -> Value {
        let peer = Peer {
            client: 1,
            session: NO_SESSION,
            era: Era::STATELESS,
            capabilities: json!({"elicitation": {}}).into(),
            log_level: None,
            wants_progress: false,
            cancellation: OnceLock::new(),
            approval: OnceLock::new(),
            notification_filter: OnceLock::new(),
            channel: Box::new(SilentChannel),
        };
        let call = Call {
            caller: Caller::new(&Arc::new(Principal::new(principal, Vec::new())), ""),
            peer: Some(Arc::new(peer)),
            params: params.map(Raw::from),
            ..Call::from_command("", "read_file".into(), json!({"path": "file"}).into())
        };
        let reply = self.instance.gate().call(&call).await;
        reply.body().decode().unwrap()
    }
}

/// The parameters of a retry that accepts the form in the `interim` result.
fn accepting(interim: &Value, scope: ApprovalScope) -> Option<Value> {
    let responses = json!({APPROVAL_FORM_KEY: {"action": "accept", "content": {"scope": scope}}});
    Some(json!({"requestState": interim["requestState"], "inputResponses": responses}))
}

fn asks(result: &Value) -> bool {
    result["resultType"] == "input_required"
}

#[tokio::test]
async fn an_approval_of_any_kind_is_for_its_principal_alone() {
    let project = Project::requiring_approval("http.self_approval = true").await;
    for (principal, scope) in [
        ("a", ApprovalScope::Once),
        ("b", ApprovalScope::Run),
        ("c", ApprovalScope::Always),
    ] {
        let retry = accepting(&project.read(principal, None).await, scope);
        assert!(
            project.read("other", retry.clone()).await["message"]
                .to_string()
                .contains("another call or principal")
        );
        assert_eq!(
            project.read(principal, retry).await["content"][0]["text"],
            "old"
        );
        assert_eq!(
            asks(&project.read(principal, None).await),
            scope == ApprovalScope::Once
        );
        assert!(asks(&project.read("other", None).await));
    }

    let state_folder = StateFolder::new(&project.folder.path().join("state"));
    let approvals = Approvals::new(&Store::local(&state_folder));
    let waiting = approvals.waiting().await.unwrap();
    let request = waiting
        .iter()
        .find(|request| request.key.principal == "a")
        .unwrap();
    let answer = ApprovalAnswer {
        scope: Some(ApprovalScope::Once),
        by: String::new(),
        via: Via::Command,
    };
    approvals.answer(request, &answer).await.unwrap();
    assert!(asks(&project.read("other", None).await) && !asks(&project.read("a", None).await));
}

#[tokio::test]
async fn a_cached_answer_and_a_rate_limit_are_for_their_principal_alone() {
    let config = "tool_hooks = [{ hook = 'cache' }, { hook = 'rate_limit', calls = 2 }]";
    let project = Project::new(config).await;
    project.read("a", None).await;
    fs::write(project.folder.path().join("work/file"), "new").unwrap();

    assert_eq!(project.read("a", None).await["content"][0]["text"], "old");
    assert_eq!(project.read("a", None).await["isError"], true);
    assert_eq!(project.read("b", None).await["content"][0]["text"], "new");
}

#[tokio::test]
async fn what_one_principal_has_read_does_not_stop_another() {
    let config = "http.self_approval = true\n\
                  [data_flow]\n\
                  outside_tools = ['read_file']\n\
                  open_tools = ['read_file']";
    let project = Project::new(config).await;

    let mut asked = Vec::new();
    for principal in ["a", "b", "a"] {
        asked.push(asks(&project.read(principal, None).await));
    }
    assert_eq!(asked, [false, false, true]);
}
