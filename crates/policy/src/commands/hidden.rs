//! Decides whether a construct that the analysis cannot see into could stand for a command.

use ravenclaws_protocol::{Check, Decision};

use super::{CommandRule, CommandRules};
use crate::shell::{Hidden, Objection, loose_words};

impl CommandRules {
    /// Where any command may run, this is all that objections can refuse: what could be a denied
    /// command. `script` is the whole command line.
    pub fn check_objections(&self, objections: &[Objection], script: &str) -> Result<(), Decision> {
        if objections.is_empty() || self.denied.is_empty() {
            return Ok(());
        }
        let mut spelled = script.to_owned();
        for objection in objections {
            if let Hidden::Spelled(text) = &objection.hidden {
                spelled.push(' ');
                spelled.push_str(text);
            }
        }
        let words = loose_words(&spelled, "");

        for rule in &self.denied {
            let is_spelled = rule.is_spelled_in(&words);
            let found = objections
                .iter()
                .find(|objection| could_be(rule, &objection.hidden, is_spelled));
            if let Some(objection) = found {
                let reason = format!(
                    "{}, so this could be the denied command `{}`",
                    objection.reason, rule.text
                );
                let check = Check::DeniedShellCommands;
                return Err(Decision::deny(check, reason, objection.fix));
            }
        }
        Ok(())
    }
}

fn could_be(rule: &CommandRule, hidden: &Hidden, is_spelled: bool) -> bool {
    match hidden {
        Hidden::Nothing => false,
        Hidden::Spelled(_) => is_spelled,
        Hidden::Folder(file_name) => rule.may_be_path_of(file_name),
        Hidden::Program(arguments) => rule.may_have_words(arguments),
        Hidden::Anything => true,
    }
}
