//! Names a server by its position in one config.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use serde::Serialize;

/// One of a config's servers. An earlier entry has a smaller id. An id means nothing under another
/// config, so whatever outlasts a reload holds the server's name instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(usize);

/// One value for each server of a config, in the config's order. Only a [`ServerId`] indexes it.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ByServer<T>(Vec<T>);

impl<T> ByServer<T> {
    pub fn with_ids(&self) -> impl Iterator<Item = (ServerId, &T)> {
        self.0
            .iter()
            .enumerate()
            .map(|(index, value)| (ServerId(index), value))
    }

    /// The first server whose value passes the test.
    pub fn find_id(&self, test: impl FnMut(&T) -> bool) -> Option<ServerId> {
        self.0.iter().position(test).map(ServerId)
    }

    /// Makes another value for each server.
    pub fn map<U>(&self, mut make: impl FnMut(ServerId, &T) -> U) -> ByServer<U> {
        ByServer(self.with_ids().map(|(id, value)| make(id, value)).collect())
    }
}

impl<T> Default for ByServer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<ServerId> for ByServer<T> {
    type Output = T;

    fn index(&self, id: ServerId) -> &T {
        &self.0[id.0]
    }
}

impl<T> IndexMut<ServerId> for ByServer<T> {
    fn index_mut(&mut self, id: ServerId) -> &mut T {
        &mut self.0[id.0]
    }
}

impl<T> Deref for ByServer<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for ByServer<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<'a, T> IntoIterator for &'a ByServer<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut ByServer<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter_mut()
    }
}
