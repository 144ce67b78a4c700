//! The MCP methods that reach a tool or a server, and the lists that name what they can reach.

/// A client's request that passes through the pipeline.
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

impl Method {
    const ALL: [Self; 10] = [
        Self::CallTool,
        Self::GetPrompt,
        Self::ReadResource,
        Self::Subscribe,
        Self::Unsubscribe,
        Self::Complete,
        Self::GetTask,
        Self::TaskResult,
        Self::UpdateTask,
        Self::CancelTask,
    ];

    /// The inverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name)
    }

    /// Returns the method's name in JSON-RPC.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::Subscribe => "resources/subscribe",
            Self::Unsubscribe => "resources/unsubscribe",
            Self::Complete => "completion/complete",
            Self::GetTask => "tasks/get",
            Self::TaskResult => "tasks/result",
            Self::UpdateTask => "tasks/update",
            Self::CancelTask => "tasks/cancel",
        }
    }

    /// Returns the parameter that names the request's target.
    pub fn target_key(self) -> &'static str {
        match self {
            Self::CallTool | Self::GetPrompt => "name",
            Self::ReadResource | Self::Subscribe | Self::Unsubscribe => "uri",
            Self::Complete => "ref",
            Self::GetTask | Self::TaskResult | Self::UpdateTask | Self::CancelTask => "taskId",
        }
    }

    /// Whether the result may be `input_required`.
    pub fn may_require_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether the request's target is a task.
    pub fn is_about_task(self) -> bool {
        matches!(
            self,
            Self::GetTask | Self::TaskResult | Self::UpdateTask | Self::CancelTask
        )
    }
}

/// One of the lists that a server offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];
    /// The lists that have a `list_changed` notification. That of resources covers templates too.
    pub const ANNOUNCED: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// The inverse of [`Self::method`].
    pub fn from_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.method() == method)
    }

    /// Returns the method that asks for the list.
    pub fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
        }
    }

    /// Returns the member of the result that holds the list.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    /// Returns the member that identifies one of the list's items.
    pub fn item_key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    /// Returns the list under whose name this one is declared as a capability, and announced.
    pub fn family(self) -> Self {
        match self {
            Self::Templates => Self::Resources,
            other => other,
        }
    }

    /// Returns the method of the notification that says that the list has changed.
    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.family().key())
    }

    /// Returns the list's member in the filter of `subscriptions/listen`.
    pub fn filter_key(self) -> String {
        format!("{}ListChanged", self.family().key())
    }
}
