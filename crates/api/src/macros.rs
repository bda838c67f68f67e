/// Structs as they are on the wire: camel case, with absent and empty fields left out.
macro_rules! structs {
    ($($item:item)*) => {$(
        #[serde_with::apply(
            Option => #[serde(default, skip_serializing_if = "Option::is_none")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")],
            bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// Closed sets of words.
macro_rules! enums {
    ($($item:item)*) => {$(
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash,
            serde::Serialize, serde::Deserialize, schemars::JsonSchema,
        )]
        $item
    )*};
}

/// A top-level object, served as one kind or as a cluster-scoped and a namespaced twin.
macro_rules! resource {
    ($(#[$($meta:tt)*])* $name:ident: $cluster:ident $(| $namespaced:ident)? { $($fields:tt)* }) => {
        structs! {
            $(#[$($meta)*])*
            pub struct $name {
                #[serde(default)]
                #[schemars(skip)]
                pub api_version: String,
                #[serde(default)]
                #[schemars(skip)]
                pub kind: String,
                #[schemars(skip)]
                pub metadata: $crate::ObjectMeta,
                $($fields)*
            }
        }

        impl $crate::kinds::FleetObject for $name {
            const KINDS: &'static [&'static $crate::kinds::Kind] =
                &[&$crate::kinds::$cluster $(, &$crate::kinds::$namespaced)?];

            fn new(namespace: Option<&str>, name: &str) -> Self {
                let kind = Self::kind_in(namespace);
                let metadata = $crate::ObjectMeta {
                    name: Some(name.to_owned()),
                    namespace: namespace.map(str::to_owned),
                    ..Default::default()
                };
                Self { api_version: kind.api_version(), kind: kind.name.to_owned(), metadata, ..Default::default() }
            }
        }

        impl kube_core::Resource for $name {
            type DynamicType = &'static $crate::kinds::Kind;
            type Scope = kube_core::DynamicResourceScope;

            fn kind(kind: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                kind.name.into()
            }
            fn group(kind: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                kind.group.into()
            }
            fn version(kind: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                kind.version.into()
            }
            fn plural(kind: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                kind.plural.into()
            }
            fn meta(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut $crate::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
