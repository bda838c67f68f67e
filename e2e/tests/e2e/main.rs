//! End-to-end tests, a module to a subject. They are one binary so that they can share a fleet.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod admission;
mod applying;
mod at_rest;
mod browser;
mod chaos;
mod charts;
mod commands;
mod console;
mod credentials;
mod damage;
mod dead_connections;
mod deletion;
mod disruption;
mod examples;
mod failover;
mod gitops;
mod health;
mod joining;
mod keys;
mod operate;
mod overrides;
mod packing;
mod parcel;
mod planning;
mod replica;
mod rest;
mod restore;
mod rolling;
mod sandbox;
mod scheduling;
mod selection;
mod site;
mod staged;
mod status;
mod tenants;
mod ui;
mod versions;
mod web;
mod webhook;
