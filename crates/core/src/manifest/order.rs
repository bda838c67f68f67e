//! The order of kinds.

/// Where a kind comes within a wave. Lower tiers are applied first and deleted last.
pub fn tier(group: &str, kind: &str) -> u8 {
    if !is_built_in(group) {
        return 6;
    }
    match kind {
        "Namespace" | "PriorityClass" | "CustomResourceDefinition" => 0,
        "ClusterRole" | "Role" => 2,
        "ClusterRoleBinding" | "RoleBinding" => 3,
        "Service"
        | "Pod"
        | "ReplicationController"
        | "ReplicaSet"
        | "Deployment"
        | "DaemonSet"
        | "StatefulSet"
        | "HorizontalPodAutoscaler"
        | "Job"
        | "CronJob"
        | "Ingress" => 4,
        _ if matches!(group, "apiregistration.k8s.io" | "admissionregistration.k8s.io") => 5,
        _ => 1,
    }
}

/// Whether Kubernetes itself serves the group. Some groups under `k8s.io`, such as the Gateway API's, are CRDs.
pub fn is_built_in(group: &str) -> bool {
    const UNDER_K8S_IO: [&str; 16] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
        "flowcontrol.apiserver",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| UNDER_K8S_IO.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_need_comes_first() {
        let kinds = [
            ("", "Namespace"),
            ("", "Secret"),
            ("rbac.authorization.k8s.io", "Role"),
            ("rbac.authorization.k8s.io", "RoleBinding"),
            ("apps", "Deployment"),
            ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
            ("serving.knative.dev", "Service"),
        ];
        assert!(kinds.map(|(group, kind)| tier(group, kind)).is_sorted_by(|a, b| a < b));
    }
}
