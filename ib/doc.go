// Package ib holds the value types of the InfiniBand standard: addresses, keys,
// rights, statuses and queue pair attributes. Numbers are those of libibverbs
// unless a type says otherwise.
//
// Package verbs has an alias for each, so an application rarely imports ib.
package ib
