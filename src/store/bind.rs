//! The values that a statement's parameters take.

use rusqlite::types::{Value, ValueRef};

pub(crate) trait Bind {
    fn bound(&self) -> ValueRef<'_>;
}

macro_rules! params {
    ($($value:expr),* $(,)?) => {
        &[$(&$value as &dyn $crate::store::Bind),*] as &[&dyn $crate::store::Bind]
    };
}

pub(super) use params;

macro_rules! bind {
    ($($kind:ty: |$value:ident| $bound:expr,)*) => {
        $(impl Bind for $kind {
            fn bound(&self) -> ValueRef<'_> {
                let $value = self;
                $bound
            }
        })*
    };
}

bind! {
    i64: |number| ValueRef::Integer(*number),
    bool: |flag| ValueRef::Integer((*flag).into()),
    str: |text| ValueRef::Text(text.as_bytes()),
    String: |text| ValueRef::Text(text.as_bytes()),
    [u8]: |bytes| ValueRef::Blob(bytes),
    [u8; 32]: |bytes| ValueRef::Blob(bytes),
    Vec<u8>: |bytes| ValueRef::Blob(bytes),
    Value: |value| value.into(),
}

impl<T: Bind + ?Sized> Bind for &T {
    fn bound(&self) -> ValueRef<'_> {
        T::bound(self)
    }
}

impl<T: Bind> Bind for Option<T> {
    fn bound(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::bound)
    }
}
