// Package collective tests package mpi's collectives, communicators, datatypes and files through its API.
package collective
