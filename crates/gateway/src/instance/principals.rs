//! Nothing that is remembered of one principal serves another. These go straight to the gate, where one run can have
//! several principals.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use ravenclaws_config::{Options, UserDirs};
use ravenclaws_protocol::{
    Call, Caller, ClientChannel, NO_SESSION, Peer, Principal, Question, Raw, Reply,
};
use ravenclaws_store::StateFolder;
use serde_json::{Value, json};

use super::{Instance, Setting};
use crate::approval::{ApprovalAnswer, ApprovalScope, Approvals, KEY, Via};
use crate::upstream::{Clients, Offer};

struct Silent;

impl ClientChannel for Silent {
    fn notify(&self, _: &str, _: &Raw) -> bool {
        false
    }

    fn ask(&self, _: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        Box::pin(async { Vec::new() })
    }
}

struct Project(tempfile::TempDir, Instance);

impl Project {
    async fn new(config: &str, require_approval: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().canonicalize().unwrap().join(name);
        std::fs::create_dir(at("work")).unwrap();
        [("work/file", "old"), ("config", config)]
            .iter()
            .for_each(|(name, text)| std::fs::write(at(name), text).unwrap());
        let places = UserDirs {
            home: at("home"),
            current: at("work"),
            state: at("state"),
            cache: at("cache"),
            user_config: at("none"),
        };
        let options = Options {
            configs: vec![at("config")],
            workdir: Some(at("work")),
            require_approval,
            ..Options::default()
        };
        let instance = Instance::start(
            Setting::new(options, places).unwrap(),
            Clients::new(Some(Offer::nothing())),
        )
        .await
        .unwrap();
        Self(folder, instance)
    }

    /// As a 2026 client that has forms.
    async fn read(&self, principal: &str, params: Option<Value>) -> Value {
        let peer = Peer {
            client: 1,
            run: NO_SESSION,
            era: ravenclaws_protocol::compat::Era::STATELESS,
            capabilities: json!({"elicitation": {}}).into(),
            log_level: None,
            wants_progress: false,
            cancellation: OnceLock::new(),
            approval: OnceLock::new(),
            notification_filter: OnceLock::new(),
            channel: Box::new(Silent),
        };
        let caller = Caller::new(&Arc::new(Principal::new(principal, Vec::new())), "");
        let call = Call::from_command("", "read_file".into(), json!({"path": "file"}).into());
        let call = Call {
            caller,
            peer: Some(Arc::new(peer)),
            params: params.map(Raw::from),
            ..call
        };
        self.1.gate().call(&call).await.body().decode().unwrap()
    }
}

fn answering(asked: &Value, scope: ApprovalScope) -> Option<Value> {
    let responses = json!({KEY: {"action": "accept", "content": {"scope": scope}}});
    Some(json!({"requestState": asked["requestState"], "inputResponses": responses}))
}

fn asks(result: &Value) -> bool {
    result["resultType"] == "input_required"
}

#[tokio::test]
async fn an_approval_of_any_kind_is_for_its_principal_alone() {
    let project = Project::new("http.self_approval = true", true).await;
    for (principal, scope) in [
        ("a", ApprovalScope::Once),
        ("b", ApprovalScope::Run),
        ("c", ApprovalScope::Always),
    ] {
        let retry = answering(&project.read(principal, None).await, scope);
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
    let approvals = Approvals::new(&ravenclaws_store::Store::local(&StateFolder::new(
        &project.0.path().join("state"),
    )));
    let petition = approvals
        .waiting()
        .await
        .unwrap()
        .into_iter()
        .find(|it| it.key.principal == "a")
        .unwrap();
    approvals
        .answer(
            &petition,
            &ApprovalAnswer {
                scope: Some(ApprovalScope::Once),
                by: String::new(),
                via: Via::Command,
            },
        )
        .await
        .unwrap();
    assert!(asks(&project.read("other", None).await) && !asks(&project.read("a", None).await));
}

#[tokio::test]
async fn a_cached_answer_and_a_rate_limit_are_for_their_principal_alone() {
    let project = Project::new(
        "tool_hooks = [{ hook = 'cache' }, { hook = 'rate_limit', calls = 2 }]",
        false,
    )
    .await;
    project.read("a", None).await;
    std::fs::write(project.0.path().join("work/file"), "new").unwrap();
    assert_eq!(project.read("a", None).await["content"][0]["text"], "old");
    assert_eq!(project.read("a", None).await["isError"], true);
    assert_eq!(project.read("b", None).await["content"][0]["text"], "new");
}

#[tokio::test]
async fn what_one_principal_has_read_does_not_stop_another() {
    let project = Project::new(
        "http.self_approval = true\n[data_flow]\noutside_tools = ['read_file']\nopen_tools = ['read_file']",
        false,
    ).await;
    let mut asked = Vec::new();
    for principal in ["a", "b", "a"] {
        asked.push(asks(&project.read(principal, None).await));
    }
    assert_eq!(asked, [false, false, true]);
}
