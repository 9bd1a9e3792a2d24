package verbstest

// Patience lets a test see Wait give up without waiting as long as users do.
var Patience = &patience
