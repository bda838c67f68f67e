//! Fleetpost's hub controllers and admission webhook.
