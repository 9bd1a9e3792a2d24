// Package release tests softhca outside its source tree, in each form that users get it in.
package release
