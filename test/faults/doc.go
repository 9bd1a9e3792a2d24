// Package faults tests each kind of fault from a program's side: without a fabric, on one, and over RoCE.
package faults
