//! Clients, discovery, watches, queues and probes shared by Fleetpost's hub and agent.
