//! The requests of a client that reach a tool or a server, and the lists that name what they can reach.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    CallTool,
    GetPrompt,
    ReadResource,
    Subscribe,
    Unsubscribe,
    Complete,
    GetTask,
    TaskResult,
    UpdateTask,
    CancelTask,
}

/// Each method, its name, and the parameter that names its target.
const METHODS: [(Method, &str, &str); 10] = [
    (Method::CallTool, "tools/call", "name"),
    (Method::GetPrompt, "prompts/get", "name"),
    (Method::ReadResource, "resources/read", "uri"),
    (Method::Subscribe, "resources/subscribe", "uri"),
    (Method::Unsubscribe, "resources/unsubscribe", "uri"),
    (Method::Complete, "completion/complete", "ref"),
    (Method::GetTask, "tasks/get", "taskId"),
    (Method::TaskResult, "tasks/result", "taskId"),
    (Method::UpdateTask, "tasks/update", "taskId"),
    (Method::CancelTask, "tasks/cancel", "taskId"),
];

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        METHODS
            .iter()
            .find(|(_, known, _)| *known == name)
            .map(|(method, ..)| *method)
    }

    pub fn name(self) -> &'static str {
        METHODS[self as usize].1
    }

    pub fn target_key(self) -> &'static str {
        METHODS[self as usize].2
    }

    /// Whether its result may be `input_required`.
    pub fn has_rounds(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    pub fn is_about_task(self) -> bool {
        self.target_key() == "taskId"
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

/// Each list's method, the member of the result that holds it, and the member that names one of its items.
const LISTS: [[&str; 3]; 4] = [
    ["tools/list", "tools", "name"],
    ["prompts/list", "prompts", "name"],
    ["resources/list", "resources", "uri"],
    [
        "resources/templates/list",
        "resourceTemplates",
        "uriTemplate",
    ],
];

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];
    /// Those whose changes are announced. The news of resources covers templates.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    pub fn named(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.method() == method)
    }

    pub fn method(self) -> &'static str {
        LISTS[self as usize][0]
    }

    pub fn key(self) -> &'static str {
        LISTS[self as usize][1]
    }

    pub fn item_key(self) -> &'static str {
        LISTS[self as usize][2]
    }

    /// The list under whose name this one is declared as a capability, and announced.
    pub fn family(self) -> Self {
        if self == Self::Templates {
            Self::Resources
        } else {
            self
        }
    }

    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.family().key())
    }

    /// Its member in the filter of `subscriptions/listen`.
    pub fn filter_key(self) -> String {
        format!("{}ListChanged", self.family().key())
    }
}
