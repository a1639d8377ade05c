use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The person or service that an agent acts for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Principal {
    /// Unique within the tenant.
    pub id: String,
    /// What policies and approval rules test.
    pub roles: Vec<String>,
    /// `"default"` unless set. Business keys and approvals never cross tenants.
    pub tenant: String,
    /// Anything else that policies should know.
    pub attrs: Map<String, Value>,
    /// How the identity was established.
    pub identity: Identity,
    /// The other names that an identity provider gave for them, such as a user name or an email address.
    /// People can often choose these, so a match may take a right away but must never grant one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aliases: Vec<String>,
}

/// How a principal's identity was established.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Identity {
    /// Someone who can open the store said so.
    Asserted,
    /// The caller checked a credential.
    Authenticated,
}

impl Principal {
    /// An asserted principal with no roles, in the default tenant.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            roles: Vec::new(),
            tenant: "default".into(),
            attrs: Map::new(),
            identity: Identity::Asserted,
            aliases: Vec::new(),
        }
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Sets the tenant.
    #[must_use]
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Sets an attribute.
    #[must_use]
    pub fn attr(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.attrs.insert(name.into(), value.into());
        self
    }

    /// Says that the calling program checked this principal's credential.
    #[must_use]
    pub fn authenticated(mut self) -> Self {
        self.identity = Identity::Authenticated;
        self
    }

    /// Whether the principal has `role`.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }

    /// Adds another name.
    #[cfg(any(feature = "server", test))]
    pub(crate) fn alias(mut self, name: String) -> Self {
        if name != self.id && !self.aliases.contains(&name) {
            self.aliases.push(name);
        }
        self
    }

    /// Makes the id match as loosely as an alias does, even if the provider gave no other name.
    #[cfg(any(feature = "server", test))]
    pub(crate) fn alias_itself_if_alone(mut self) -> Self {
        self.aliases.extend(self.aliases.is_empty().then(|| self.id.clone()));
        self
    }

    /// Whether the two may be one person, under any of their names. This is for refusing, as in
    /// "nobody approves their own request". To grant something, use [`Self::is_exactly`].
    pub(crate) fn is(&self, other: &Self) -> bool {
        let is_shared = |alias: &String| other.aliases.iter().any(|theirs| is_same_name(alias, theirs));
        self.tenant == other.tenant
            && (self.may_be_called(&other.id)
                || other.may_be_called(&self.id)
                || self.aliases.iter().any(is_shared))
    }

    /// Whether the two have the same id in the same tenant.
    pub(crate) fn is_exactly(&self, other: &Self) -> bool {
        self.id == other.id && self.tenant == other.tenant
    }

    /// Whether `name` is the id or an alias. Providers ignore case in names, and `kim@example.com` is
    /// often just `kim` elsewhere, so both count for someone who has aliases.
    pub(crate) fn may_be_called(&self, name: &str) -> bool {
        if self.aliases.is_empty() {
            return self.id == name;
        }
        let is_address_of =
            |address: &str, name| address.split_once('@').is_some_and(|(user, _)| is_same_name(user, name));
        let mut names = self.aliases.iter().chain([&self.id]);
        names.any(|own| is_same_name(own, name) || is_address_of(own, name) || is_address_of(name, own))
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_shared_name_makes_one_person_but_only_within_a_tenant() {
        let kim = Principal::new("00u1").alias("Kim@example.com".into());
        let by_another_client = Principal::new("pairwise").alias("kim@example.com".into());
        for same in [Principal::new("kim"), Principal::new("KIM@example.com"), by_another_client] {
            assert!(kim.is(&same) && same.is(&kim) && !kim.is_exactly(&same), "{same:?}");
        }
        let namesake = Principal::new("00u2").alias("kim@example.org".into());
        for other in [Principal::new("kimberly"), Principal::new("kim").tenant("other"), namesake] {
            assert!(!kim.is(&other) && !other.is(&kim), "{other:?}");
        }
        assert!(kim.may_be_called("00u1") && kim.may_be_called("kim") && !kim.may_be_called("example.com"));
        assert!(!Principal::new("kim").is(&Principal::new("Kim")));
        for (provided, asserted) in [("kim@example.com", "kim"), ("Kim", "kim"), ("kim", "kim@example.com")] {
            assert!(
                Principal::new(provided).alias_itself_if_alone().is(&Principal::new(asserted)),
                "{provided}"
            );
        }
    }
}
